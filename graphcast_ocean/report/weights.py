"""Maps of the loss weights that a run has learnt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cmocean
import numpy as np
import xarray as xr

from graphcast_ocean.console import log
from graphcast_ocean.data.axes import archive_of
from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.field import ONLY
from graphcast_ocean.evaluation.contender import read_maps
from graphcast_ocean.evaluation.examples import pixel_cells, spread_over
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.model.run import WEIGHT_MAPS
from graphcast_ocean.report.maps import Scale
from graphcast_ocean.report.style import level_name

_MOST_LEVELS = 3


def weight_maps(run: Path, variables: Sequence[Variable], grid: Grid) -> dict[str, Any] | None:
    """On the grid that is scored, and with one scale, so that the variables compare. None if the run has none."""
    if not (path := run / WEIGHT_MAPS).is_file():
        return None
    try:
        maps = _read(path, variables, grid)
    except (OSError, ValueError) as error:
        # The scores are made by now, and are worth more than these maps.
        log.warning(f"The report leaves out {path}, which cannot be read: {error}")
        return None
    departures = np.abs(np.ravel(list(maps.values())) - 1)
    reach = float(np.nanpercentile(departures, 99.5)) if np.nansum(departures) else 0
    scale = Scale(cmocean.cm.balance, 1 - (reach or 1), 1 + (reach or 1))
    return {"maps": {label: scale.image(own, np.isfinite(own)) for label, own in maps.items()}, "scale": scale.bar()}


def _read(path: Path, variables: Sequence[Variable], grid: Grid) -> dict[str, np.ndarray]:
    archive, maps = archive_of(xr.load_dataset(path, engine="netcdf4"), path.name), {}
    if grid.find_in(archive.lat, archive.lon) is None:
        raise ValueError(f"its grid has {archive.grid}.")
    for variable in (variable for variable in variables if variable.name in archive.fields):
        field = archive.fields[variable.name]
        # The file's level axis is that of all variables together.
        stored = field.levels.find(variable.levels) if field.levels else ONLY
        for level in spread_over(np.flatnonzero(stored >= 0).tolist(), _MOST_LEVELS):
            values = read_maps(field, ONLY, stored[[level]], grid)[0, 0]
            maps[f"{variable.name} {level_name(variable, level)}".strip()] = values[pixel_cells(grid)]
    if not maps:
        raise ValueError("it has none of the run's variables.")
    return maps
