"""How packed predictions lie on labelled axes: on the user's own coordinates, or as WeatherBench has them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.conventions import long_name
from graphcast_ocean.data.labelled import LAT_ATTRIBUTES, LON_ATTRIBUTES
from graphcast_ocean.data.matching import find_field
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.vertical import LEVEL_ATTRIBUTES, Levels, all_levels
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import COORDINATE_TOLERANCE, Points, match_coordinates

Predictions = Float[np.ndarray, "batch predicted point"]


@dataclass(frozen=True, eq=False)
class Output:
    """One variable of a forecast."""

    dims: tuple[str, ...]
    """Those that follow the start and the lead."""
    attrs: dict[str, str]
    maps: Callable[[Predictions], Float[np.ndarray, "batch *dims"]]


@dataclass(frozen=True, eq=False)
class Layout:
    frame: xr.Dataset
    """The coordinates and attributes."""
    time_dims: tuple[str, str]
    """The names of the start and the lead."""
    outputs: Mapping[str, Output]
    level_dim: str | None = None
    """If named, each position along it is stored in chunks of its own."""
    member_dim: str | None = None


def point_at(
    points: Points, lat: Float[np.ndarray, "lat"], lon: Float[np.ndarray, "lon"]
) -> Int[np.ndarray, "lat lon"]:
    """The point in each cell. Land, and whatever is off the grid, gets the extra point of `padded`."""
    numbers = np.pad(points.unpack(np.arange(len(points)), land=len(points)), (0, 1), constant_values=len(points))
    return numbers[np.ix_(match_coordinates(lat, points.grid.lat), match_coordinates(lon, points.grid.lon))]


def padded(record: Record, variable: Variable, values: Predictions) -> Float[np.ndarray, "batch level+1 point+1"]:
    """One variable in its own units, NaN where it is dry, with a last level and a last point that are NaN."""
    span = record.channels.span([variable])
    physical = variable.physical(np.where(record.domain.mask[span], values[:, span], np.nan))
    return np.pad(physical, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan)


def _output(
    record: Record, variable: Variable, levels: Levels | None, at: Int[np.ndarray, "lat lon"], dims: Mapping[str, str]
) -> Output:
    """`dims` names "level", "lat" and "lon", in the order wanted."""
    axes = [axis for axis in dims if axis != "level" or variable.levels]
    order = [1 + ["level", "lat", "lon"][-len(axes) :].index(axis) for axis in axes]
    own = variable.vertical.find(levels.values) if variable.vertical and levels else 0

    def maps(values: Predictions) -> Float[np.ndarray, "batch *dims"]:
        return padded(record, variable, values)[:, own].take(at, axis=-1).transpose(0, *order)

    return Output(tuple(dims[axis] for axis in axes), variable.attrs, maps)


def native_layout(record: Record, starts: Starts, steps: int) -> Layout:
    """With the data's own names, coordinates and order of axes."""
    archive, clock, points = record.archive, record.clock, record.domain.points
    dims = dict(archive.axes) if "level" in archive.axes else {"level": "level", **archive.axes}
    fields = {v.name: find_field(archive, v.name, v.attrs, bool(v.levels)) for v in record.channels.predicted}
    verticals = [
        _as_labelled(variable.vertical, field.levels if (field := fields[variable.name]) else None)
        for variable in record.channels.predicted
        if variable.vertical
    ]
    levels = all_levels(verticals, "The forecast") if verticals else None
    lat = archive.lat[match_coordinates(archive.lat, points.grid.lat) >= 0]
    lon = archive.lon[match_coordinates(archive.lon, points.grid.lon) >= 0]
    valid = clock.stamps(clock.around(starts, 1, steps).ravel()).index.values.reshape(len(starts), steps)
    coords = {
        "init_time": ("init_time", clock.stamps(starts).index.values, {"standard_name": "forecast_reference_time"}),
        "lead": ("lead", np.arange(1, steps + 1), {"long_name": f"steps of {clock.step} after init_time"}),
        "valid_time": (("init_time", "lead"), valid, {"standard_name": "time"}),
        **(levels.coordinates(dims["level"]) if levels else {}),
        dims["lat"]: (dims["lat"], lat, LAT_ATTRIBUTES),
        dims["lon"]: (dims["lon"], lon, LON_ATTRIBUTES),
    }
    at = point_at(points, lat, lon)
    outputs = {
        (fields[variable.name] or variable).name: _output(record, variable, levels, at, dims)
        for variable in record.channels.predicted
    }
    return Layout(xr.Dataset(coords=coords), ("init_time", "lead"), outputs)


def _as_labelled(own: Levels, in_data: Levels | None) -> Levels:
    """A model's levels with the data's labels and in the data's order, if the data has them all."""
    found = in_data.find(own.values) if in_data else np.array([-1])
    return in_data[np.sort(found)] if in_data and (found >= 0).all() else own


def weatherbench_layout(record: Record, starts: Starts, steps: int) -> Layout:
    """ERA5's long names; levels in hectopascals or metres; all axes ascending, longitude from 0."""
    clock, points, predicted = record.clock, record.domain.points, record.channels.predicted
    if clock.step.months:
        raise UserError(f"WeatherBench's leads are fixed durations, which a step of {clock.step} is not.")
    verticals = [variable.vertical for variable in predicted if variable.vertical]
    levels = all_levels(verticals, "The forecast") if verticals else None
    lat, lon = points.grid.lat, np.sort(points.grid.lon - 360 * (points.grid.lon >= 360 - COORDINATE_TOLERANCE))
    leads = (np.arange(1, steps + 1) * np.timedelta64(clock.step.seconds, "s")).astype("m8[ns]")
    coords: dict[str, Any] = {
        "time": ("time", clock.stamps(starts).index.values, {"standard_name": "forecast_reference_time"}),
        "prediction_timedelta": ("prediction_timedelta", leads, {"standard_name": "forecast_period"}),
        "latitude": ("latitude", lat, LAT_ATTRIBUTES),
        "longitude": ("longitude", lon, LON_ATTRIBUTES),
    }
    if levels:
        whole = (levels.values == np.rint(levels.values)).all()
        coords["level"] = "level", levels.values.astype(np.int64 if whole else float), LEVEL_ATTRIBUTES[levels.kind]
    dims, at = {"level": "level", "lat": "latitude", "lon": "longitude"}, point_at(points, lat, lon)
    names = [long_name(v.name, v.level_kind == "pressure") for v in predicted]
    names = [name if names.count(name) == 1 else v.name for name, v in zip(names, predicted, strict=True)]
    outputs = {name: _output(record, v, levels, at, dims) for name, v in zip(names, predicted, strict=True)}
    return Layout(xr.Dataset(coords=coords), ("time", "prediction_timedelta"), outputs)
