"""From one xarray Dataset, laid out in any way, to fields."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from graphcast_ocean.console import log
from graphcast_ocean.data.field import ONLY, Archive, Field, Index, Maps, as_slice, naming_failures
from graphcast_ocean.data.roles import Roles, with_roles
from graphcast_ocean.data.timeline import Timeline
from graphcast_ocean.data.vertical import Levels
from graphcast_ocean.errors import UserError

_HECTOPASCALS = {"hpa": 1.0, "mb": 1.0, "mbar": 1.0, "millibar": 1.0, "millibars": 1.0, "pa": 0.01}
_METRES = {
    "m": 1.0,
    "meter": 1.0,
    "meters": 1.0,
    "metre": 1.0,
    "metres": 1.0,
    "cm": 0.01,
    "centimeters": 0.01,
}
# ERA5's archives give pressure levels no units. These are its 37.
_ERA5_LEVELS = {1, 2, 3, 5, 7, 10, 20, 30, 50, 70, *range(100, 1001, 25)}
# Left over from packing. They do not apply to decoded values, but other readers would mask by them.
_STALE_ATTRIBUTES = {"valid_min", "valid_max", "valid_range", "actual_range", "grid_mapping", "coordinates"}


@dataclass(frozen=True)
class _Stored:
    """Reads one variable of a file by [time, level, lat, lon], whatever its own order of axes."""

    variable: xr.Variable
    dims: tuple[str | None, ...]
    frame_order: Index

    def __call__(self, frames: Index, levels: Index, rows: Index, columns: Index) -> Maps:
        wanted = (self.frame_order[frames], levels, rows, columns)
        # Across the grid, one box is read faster than a list of rows and columns.
        fetched = [
            *map(np.unique, wanted[:2]),
            *(np.arange(index.min(), index.max() + 1) for index in wanted[2:]),
        ]
        selection = {dim: as_slice(index) for dim, index in zip(self.dims, fetched, strict=True) if dim}
        block = self.variable.isel(selection).compute()
        if "expver" in block.dims:
            # Final and preliminary ERA5 in one download: each time has values in only one of the two.
            block = block.reduce(np.fmax.reduce, "expver")
        values = block.transpose(*selection).values.reshape([len(index) for index in fetched])
        for axis, (index, have) in enumerate(zip(wanted, fetched, strict=True)):
            if not np.array_equal(index, have):
                values = values.take(np.searchsorted(have, index), axis=axis)
        return values


def archive_of(dataset: xr.Dataset, origin: str, time_attrs: dict[str, str] | None = None) -> Archive:
    """`time_attrs` supply or correct the units and calendar of the time axis."""
    named = dataset.set_coords([name for name in ("datetime", "depth") if name in dataset and dataset[name].ndim < 3])
    labelled, known = with_roles(xr.Dataset(coords=named.coords))
    lat, lon = (_horizontal(labelled, known, axis, origin) for axis in ("latitude", "longitude"))
    if lat.dims == lon.dims:
        raise UserError(f"{origin} holds a list of points, not a latitude–longitude grid. Regrid it first.")
    time_dim, timeline, frame_order = _time_axis(labelled, known, dataset.attrs, origin, time_attrs or {})
    verticals = _vertical_axes(labelled, known, {*lat.dims, *lon.dims, time_dim})
    fields: dict[str, Field] = {}
    axes: dict[str, str] = {}
    for name, array in dataset.data_vars.items():
        if not {*lat.dims, *lon.dims} <= set(array.dims) or array.dtype.kind not in "biuf":
            continue
        level_dim = next((dim for dim in verticals if dim in array.dims), None)
        dims = (time_dim if time_dim in array.dims else None, level_dim, str(lat.dims[0]), str(lon.dims[0]))
        variable = array.variable.isel({dim: 0 for dim, size in array.sizes.items() if size == 1 and dim not in dims})
        if extra := set(variable.dims) - {*dims, "expver"}:
            log.warning(f'Leaving out "{name}" of {origin}: select one position along its axis "{extra.pop()}".')
            continue
        times = timeline if dims[0] or time_dim is None else None
        fields[str(name)] = Field(
            str(name),
            origin,
            {key: value for key, value in array.attrs.items() if key not in _STALE_ATTRIBUTES},
            array.dtype,
            times,
            verticals[level_dim] if level_dim else None,
            lat.values,
            lon.values,
            naming_failures(_Stored(variable, dims, frame_order if times else ONLY), times, f'"{name}" in {origin}'),
        )
        roles = dict(zip(dims[1:], [("level", level_dim), ("lat", lat.name), ("lon", lon.name)], strict=True))
        axes = max(axes, {roles[dim][0]: str(roles[dim][1]) for dim in array.dims if dim in roles}, key=len)
    if not fields:
        raise UserError(f"{origin} has no variable on a latitude–longitude grid.")
    return Archive(origin, lat.values, lon.values, fields, axes, dataset.attrs)


def _horizontal(labelled: xr.Dataset, known: Roles, axis: str, origin: str) -> xr.DataArray:
    found = [labelled[name] for name in known.get(axis, [])]
    if lines := [array for array in found if array.ndim == 1]:
        return max(lines, key=lambda array: array.name in labelled.dims)
    if found:
        raise UserError(f'The {axis} "{found[0].name}" of {origin} is not one-dimensional. Regrid it first.')
    raise UserError(
        f"Found no {axis} among the coordinates of {origin} ({', '.join(map(str, labelled.coords)) or 'none'}).\n"
        f'Give that axis the units "degrees_{"north" if axis == "latitude" else "east"}", or `rename` it.'
    )


def _time_axis(
    labelled: xr.Dataset, known: Roles, attrs: dict[Any, Any], origin: str, time_attrs: dict[str, str]
) -> tuple[str | None, Timeline | None, Index]:
    """The dimension (None for a scalar time), its stamps in ascending order, and where each is stored."""
    # Where there are several, these say when a frame is valid and `time` is an offset or a forecast's start.
    names = ["datetime", "valid_time", "time", *known.get("time", [])]
    names += [str(name) for name, array in labelled.coords.items() if " since " in str(array.attrs.get("units"))]
    name = next((name for name in names if name in labelled.coords), None)
    if name is None:
        if "time" in labelled.dims:
            raise UserError(f'The axis "time" of {origin} has no coordinate that says when each frame is.')
        return None, None, ONLY
    variable = labelled[name].variable
    long_dims = [dim for dim in variable.dims if variable.sizes[dim] > 1] or variable.dims[-1:]
    if len(long_dims) > 1:
        raise UserError(f'The times "{name}" of {origin} run along {long_dims}. Select one series of frames.')
    timeline = Timeline.of(
        decoded_times(xr.Variable("time", variable.values.ravel(), variable.attrs | time_attrs), name, origin)
    )
    order = np.argsort(timeline.seconds, kind="stable")
    if "valid_time_start" in attrs and "valid_time_stop" in attrs:
        # ARCO-ERA5's axis runs from 1900 to 2050, and is empty outside these.
        order = order[timeline[order].within(str(attrs["valid_time_start"]), str(attrs["valid_time_stop"]))]
    if not order.size:
        raise UserError(f"{origin} has no frames.")
    return str(long_dims[0]) if long_dims else None, timeline[order], order


def decoded_times(times: xr.Variable, name: str, origin: str) -> np.ndarray:
    try:
        dates = xr.coders.CFDatetimeCoder(time_unit="s").decode(times).values
    except (ValueError, OverflowError):
        dates = times.values
    if dates.dtype.kind not in "MO" or xr.DataArray(dates).isnull().any():
        shown = {key: times.attrs[key] for key in ("units", "calendar") if key in times.attrs}
        raise UserError(
            f'The times "{name}" of {origin} do not decode; their attributes are {shown or "empty"}.\n'
            'Set `time_units` for the source, such as "days since 1950-01-01", and `calendar` if it has another.'
        )
    return dates


def _vertical_axes(labelled: xr.Dataset, known: Roles, other_dims: set[Any]) -> dict[str, Levels]:
    names = [*known.get("vertical", []), *known.get("Z", [])]
    names += [str(name) for name, array in labelled.coords.items() if _units(array) in _HECTOPASCALS | _METRES]
    names += [name for name in ("depth", "level") if name in labelled.coords]
    found: dict[str, Levels] = {}
    for array in (labelled[name] for name in names):
        if array.ndim != 1 or array.dims[0] in other_dims or array.dtype.kind not in "iuf":
            continue
        dim, values, units = str(array.dims[0]), array.values.astype(float), _units(array)
        labels = labelled[dim] if dim in labelled.coords else array
        label_attrs = {key: value for key, value in labels.attrs.items() if key not in {*_STALE_ATTRIBUTES, "bounds"}}
        if units in _METRES or (not units and "dep" in str(array.name).lower()):
            found[dim] = Levels("depth", np.abs(values) * _METRES.get(units, 1), labels.values, label_attrs)
        elif dim in found:
            continue
        elif units in _HECTOPASCALS or (not units and set(values) <= _ERA5_LEVELS and values.max() >= 50):
            found[dim] = Levels("pressure", values * _HECTOPASCALS.get(units, 1), labels.values, label_attrs)
        else:
            found[dim] = Levels("other", values, labels.values, label_attrs)
    return found


def _units(array: xr.DataArray) -> str:
    return str(array.attrs.get("units", "")).lower()
