"""An ocean given by formulas, and its export as if a model had predicted it exactly."""

import numpy as np
import pandas as pd
import xarray as xr

from graphcast_ocean.data.channels import Channels
from graphcast_ocean.data.domain import find_domain
from graphcast_ocean.data.opening import open_archive
from graphcast_ocean.data.record import Record, clock_of
from graphcast_ocean.data.sample_ocean import ARCO_DEPTHS
from graphcast_ocean.data.task import TaskSettings, variable_of
from graphcast_ocean.model.output import in_memory, write
from graphcast_ocean.model.rollout import Frames
from graphcast_ocean.model.submission import oceanbench_layout

DEPTHS = tuple(ARCO_DEPTHS.values())


def temperature(day, depth, lat, lon):
    """`day` counts from 3 January 2024."""
    return 20 + 0.1 * day - 0.01 * depth + 0.02 * lat + np.sin(np.deg2rad(lon))


def analytic_ocean(lat, lon, land=True, days=4, depths=DEPTHS):
    """With `land`, the last row is land and the eight before it are a shelf 250 m deep."""
    times = pd.date_range("2024-01-01", periods=days)
    data = xr.Dataset(coords={"time": times, "depth": ("depth", list(depths), {"units": "m"}), "lat": lat, "lon": lon})
    day = (data.time - np.datetime64("2024-01-03")).dt.days
    heat = temperature(day, data.depth, data.lat, data.lon).astype("f4").drop_attrs(deep=False)
    if land:
        heat = heat.where((data.lat < lat[-1]) & ((data.lat < lat[-9]) | (data.depth < 250)))
    return data.assign(
        thetao=heat, so=36 - heat / 20, uo=heat / 100, vo=heat / -200, zos=heat.isel(depth=0, drop=True) / 30
    )


def exported(data, layout_of=oceanbench_layout, steps=2, out=None):
    """From the second frame."""
    archive = open_archive(data)
    variables = tuple(variable_of(archive, name, "state", TaskSettings()) for name in archive.fields)
    clock = clock_of(archive, variables, None)
    channels = Channels(variables=variables, history=1, step=str(clock.step))
    record = Record(archive, channels, find_domain(archive, channels, clock, clock.ticks[:1], archive.grid))
    starts = clock.ticks[1:2]
    frames = (Frames(slice(0, 1), lead, record.read(variables, starts + lead)) for lead in range(1, steps + 1))
    layout = layout_of(record, starts, steps)
    return write(layout, out, frames) if out else in_memory(layout, frames)
