"""Maps of the loss weights that a run has learnt."""

from pathlib import Path
from typing import Any

import cmocean
import numpy as np
import xarray as xr

from graphcast_ocean.console import log
from graphcast_ocean.data.axes import archive_of
from graphcast_ocean.data.field import ONLY
from graphcast_ocean.data.task import TaskSettings, variable_of
from graphcast_ocean.evaluation.contender import read_maps
from graphcast_ocean.evaluation.examples import pixel_cells, spread_over
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.report.maps import Scale
from graphcast_ocean.report.style import level_name

WEIGHT_MAPS = "weight_maps.nc"
_MOST_LEVELS = 3


def weight_maps(run: Path, grid: Grid) -> dict[str, Any] | None:
    """On the grid that is scored, and with one scale, so that the variables compare. None if the run has none."""
    if not (path := run / WEIGHT_MAPS).is_file():
        return None
    try:
        maps = _read(path, grid)
    except (OSError, ValueError) as error:
        # The scores are made by now, and are worth more than these maps.
        log.warning(f"The report leaves out {path}, which cannot be read: {error}")
        return None
    departures = np.abs(np.ravel(list(maps.values())) - 1)
    reach = float(np.nanpercentile(departures, 99.5)) if np.nansum(departures) else 0
    scale = Scale(cmocean.cm.balance, 1 - (reach or 1), 1 + (reach or 1))
    return {"maps": {label: scale.image(own, np.isfinite(own)) for label, own in maps.items()}, "scale": scale.bar()}


def _read(path: Path, grid: Grid) -> dict[str, np.ndarray]:
    archive, maps = archive_of(xr.load_dataset(path, engine="netcdf4"), path.name), {}
    if grid.find_in(archive.lat, archive.lon) is None:
        raise ValueError(f"its grid has {archive.grid}.")
    for name, field in archive.fields.items():
        variable = variable_of(archive, name, "state", TaskSettings())
        for level in spread_over(range(variable.level_count), _MOST_LEVELS):
            stored = field.levels.find([variable.levels[level]]) if field.levels else ONLY
            maps[f"{name} {level_name(variable, level)}".strip()] = read_maps(field, ONLY, stored, grid)[0, 0][
                pixel_cells(grid)
            ]
    return maps
