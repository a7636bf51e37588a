"""The weights that DW-MSE has learnt, as maps in the run folder."""

from pathlib import Path

import numpy as np
import xarray as xr
from jaxtyping import Float

from graphcast_ocean.data.channels import with_spans
from graphcast_ocean.data.labelled import LAT_ATTRIBUTES, LON_ATTRIBUTES
from graphcast_ocean.files import written_whole
from graphcast_ocean.model.run import WEIGHT_MAPS, Run


def save_weight_maps(folder: Path, run: Run, factors: Float[np.ndarray, "predicted point"]) -> None:
    assert run.domain is not None
    points, factors = run.domain.points, np.where(run.domain.scored_mask(run.channels), factors, np.nan)
    maps = {}
    for variable, span in with_spans(run.channels.predicted):
        # An angle's sine and cosine share a map.
        values = points.unpack(factors[span].reshape(-1, variable.level_count, len(points)).mean(axis=0))
        array = xr.DataArray(values, dims=("level", "lat", "lon"), attrs={"long_name": "mean weight in the loss"})
        maps[variable.name] = array.assign_coords(level=list(variable.levels)) if variable.levels else array[0]
    axes = {"lat": ("lat", points.grid.lat, LAT_ATTRIBUTES), "lon": ("lon", points.grid.lon, LON_ATTRIBUTES)}
    with written_whole(folder / WEIGHT_MAPS) as draft:
        xr.merge([array.rename(name) for name, array in maps.items()], join="outer").assign_coords(axes).to_netcdf(
            draft
        )
