"""The regions for which scores are given."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from graphcast_ocean.data.sources import Region
from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.geometry.grid import COORDINATE_TOLERANCE, Grid, Points

# South, north, west, east. The bands are WeatherBench's, and "ibi" (Iberia, Biscay, Ireland) is OceanBench's.
_BANDS = {
    "northern_extratropics": (20.0, 90.0, 0.0, 360.0),
    "tropics": (-20.0, 20.0, 0.0, 360.0),
    "southern_extratropics": (-90.0, -20.0, 0.0, 360.0),
}
_KNOWN = _BANDS | {
    "arctic": (60.0, 90.0, 0.0, 360.0),
    "antarctic": (-90.0, -60.0, 0.0, 360.0),
    "ibi": (26.17, 56.08, -19.08, 5.08),
    "nino34": (-5.0, 5.0, -170.0, -120.0),
}
_WHOLE = ("global", "domain")


def parse_regions(texts: str | Sequence[str]) -> dict[str, Region]:
    """Each is a known name, or NAME=SOUTH,NORTH,WEST,EAST."""
    regions: dict[str, Region] = {}
    for text in [texts] if isinstance(texts, str) else texts:
        name, equals, box = (part.strip() for part in text.rpartition("="))
        if not equals and box not in _KNOWN:
            raise UserError(
                f'There is no region "{box}". Nearest: {nearest_names(box, _KNOWN)}.\n'
                "Give your own as NAME=SOUTH,NORTH,WEST,EAST."
            )
        name, edges = (name, box.split(",")) if equals else (box, _KNOWN[box])
        if len(edges) != 4 or not name or name in (*_WHOLE, *regions):
            raise UserError(f'The region "{text}" must be NAME=SOUTH,NORTH,WEST,EAST, with a name of its own.')
        try:
            regions[name] = Region.parse({"lat": edges[:2], "lon": edges[2:]})
        except UserError as error:
            raise UserError(f'The region "{text}": {error}') from None
    return regions


def whole_region(grid: Grid) -> str:
    """A grid round the globe that leaves out only polar caps counts as global."""
    return "global" if grid.is_periodic and min(-grid.lat[0], grid.lat[-1]) >= 60 else "domain"


def region_masks(points: Points, asked: dict[str, Region]) -> dict[str, Bool[np.ndarray, "point"]]:
    """The whole grid first. A global one also has the three bands."""
    grid, whole = points.grid, whole_region(points.grid)
    masks = {whole: np.ones(len(points), bool)}
    for name, region in (parse_regions(list(_BANDS) if whole == "global" else []) | asked).items():
        (south, north), (west, east), slack = region.lat, region.lon, COORDINATE_TOLERANCE
        within = (points.lon - west + slack) % 360 <= ((east - west) % 360 or 360) + 2 * slack
        masks[name] = within & (points.lat >= south - slack) & (points.lat <= north + slack)
        if name in asked and not masks[name].any():
            raise UserError(f'The region "{name}" holds no wet point of the grid, which has {grid}.')
    return {name: mask for name, mask in masks.items() if mask.any()}
