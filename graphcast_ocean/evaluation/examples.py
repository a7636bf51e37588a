"""The first start's forecasts as small maps, for the report."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Bool, Float

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.geometry.grid import Grid, Points

Item = TypeVar("Item")
MOST_LEADS = 12
_MOST_PIXELS = 400


def surface_level(variable: Variable) -> int:
    return variable.level_count - 1 if variable.level_kind == "pressure" else 0


def spread_over(items: Sequence[Item], most: int) -> list[Item]:
    """The first, the last, and evenly between them."""
    return [items[at] for at in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))] if items else []


class Examples:
    """Of one level of one variable, on pixels that are evenly spaced in latitude and longitude."""

    def __init__(self, points: Points, wet: Bool[np.ndarray, "point"], leads: Sequence[int]) -> None:
        self.leads = spread_over(leads, MOST_LEADS)
        self._point_at = points.unpack(np.where(wet, np.arange(len(points)), -1), land=-1)[pixel_cells(points.grid)]
        self.sea = self._point_at >= 0
        self.maps: dict[int, dict[str, Float[np.ndarray, "row column"]]] = {}
        """By lead and system. A lead that has no truth has only the forecasts."""

    def add(self, lead: int, systems: Mapping[str, Float[np.ndarray, "point"]]) -> None:
        if lead in self.leads:
            maps = {name: np.where(self.sea, values[self._point_at], np.nan) for name, values in systems.items()}
            self.maps.setdefault(lead, {}).update(maps)


def pixel_cells(grid: Grid) -> tuple[np.ndarray, ...]:
    """The cell under each pixel. A coarse grid gets several pixels a cell if its cells differ in size."""
    cells = []
    for bounds in (grid.lat_bounds, grid.lon_bounds):
        count = min(_MOST_PIXELS, round(np.ptp(bounds) / np.diff(bounds).min()))
        cells.append(np.searchsorted(bounds, bounds[0] + (np.arange(count) + 0.5) * np.ptp(bounds) / count) - 1)
    return np.ix_(*cells)
