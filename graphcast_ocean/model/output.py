"""From packed predictions to a labelled forecast on the user's own coordinates, in memory or on disk."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
import zarr

from graphcast_ocean.data.channels import Variable, with_spans
from graphcast_ocean.data.labelled import LAT_ATTRIBUTES, LON_ATTRIBUTES
from graphcast_ocean.data.matching import find_field
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.vertical import Levels, all_levels
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import written_whole
from graphcast_ocean.geometry.grid import match_coordinates
from graphcast_ocean.model.rollout import Frames

MakeArray = Callable[[str, tuple[str, ...], tuple[int, ...], dict[str, str]], Any]
"""From a name, dimensions, shape and attributes to something that takes `array[starts, lead] = values`."""


class ForecastLayout:
    def __init__(self, record: Record, starts: Starts, steps: int, attrs: dict[str, Any]) -> None:
        archive, clock, points = record.archive, record.clock, record.domain.points
        self.record, self.names = record, {"level": "level"} | dict(archive.axes)
        self.order = list(archive.axes) if "level" in archive.axes else ["level", *archive.axes]
        self.fields = {v.name: find_field(archive, v.name, v.attrs, bool(v.levels)) for v in record.channels.predicted}
        self.levels = self._levels()
        rows = match_coordinates(archive.lat, points.grid.lat)
        columns = match_coordinates(archive.lon, points.grid.lon)
        # Land is given the index of an extra point that is NaN.
        self.point_at = points.unpack(np.arange(len(points)), land=len(points))[
            np.ix_(rows[rows >= 0], columns[columns >= 0])
        ]
        valid = clock.stamps(clock.around(starts, 1, steps).ravel()).index.values.reshape(len(starts), steps)
        coords = {
            "init_time": (
                "init_time",
                clock.stamps(starts).index.values,
                {"standard_name": "forecast_reference_time"},
            ),
            "lead": (
                "lead",
                np.arange(1, steps + 1),
                {"long_name": f"steps of {clock.step} after init_time"},
            ),
            "valid_time": (("init_time", "lead"), valid, {"standard_name": "time"}),
            **(self.levels.coordinates(self.names["level"]) if self.levels else {}),
            self.names["lat"]: (self.names["lat"], archive.lat[rows >= 0], LAT_ATTRIBUTES),
            self.names["lon"]: (self.names["lon"], archive.lon[columns >= 0], LON_ATTRIBUTES),
        }
        self.frame = xr.Dataset(coords=coords, attrs={"Conventions": "CF-1.11", "step": str(clock.step), **attrs})

    def _levels(self) -> Levels | None:
        """The model's levels, with the data's labels and in the data's order."""
        own = []
        for variable in self.record.channels.predicted:
            field = self.fields[variable.name]
            if variable.vertical:
                found = field.levels.find(variable.levels) if field and field.levels else np.array([-1])
                own.append(
                    field.levels[np.sort(found)] if field and field.levels and (found >= 0).all() else variable.vertical
                )
        return all_levels(own, "The forecast") if own else None

    def fill(self, make_array: MakeArray, frames: Iterable[Frames]) -> None:
        arrays = {}
        for variable in self.record.channels.predicted:
            field = self.fields[variable.name]
            dims = ("init_time", "lead", *(self.names[axis] for axis in self._axes(variable)))
            shape = tuple(self.frame.sizes[dim] for dim in dims)
            arrays[variable.name] = make_array(field.name if field else variable.name, dims, shape, variable.attrs)
        for starts, lead, values in frames:
            for variable, span in with_spans(self.record.channels.predicted):
                arrays[variable.name][starts, lead - 1] = self._maps(
                    variable, np.where(self.record.domain.mask[span], values[:, span], np.nan)
                )

    def _axes(self, variable: Variable) -> list[str]:
        return [axis for axis in self.order if axis != "level" or variable.levels]

    def _maps(self, variable: Variable, channels: np.ndarray) -> np.ndarray:
        padded = np.pad(variable.physical(channels), ((0, 0), (0, 1), (0, 1)), constant_values=np.nan)
        levels = variable.vertical.find(self.levels.values) if variable.vertical and self.levels else 0
        maps = padded[:, levels].take(self.point_at, axis=-1)
        canonical = ["level", "lat", "lon"][-(maps.ndim - 1) :]
        return maps.transpose(0, *(1 + canonical.index(axis) for axis in self._axes(variable)))

    def in_memory(self, frames: Iterable[Frames]) -> xr.Dataset:
        dataset = self.frame.copy()

        def make_array(name: str, dims: tuple[str, ...], shape: tuple[int, ...], attrs: dict[str, str]) -> np.ndarray:
            dataset[name] = dims, np.empty(shape, np.float32), attrs
            return dataset[name].values

        self.fill(make_array, frames)
        return dataset

    def write(self, path: Path, frames: Iterable[Frames]) -> None:
        with written_whole(path) as draft:
            (self._write_zarr if path.suffix == ".zarr" else self._write_netcdf)(draft, frames)

    def _auxiliary(self, dims: tuple[str, ...]) -> dict[str, str]:
        names = [
            str(name)
            for name, c in self.frame.coords.items()
            if name not in self.frame.dims and set(c.dims) <= set(dims)
        ]
        return {"coordinates": " ".join(names)}

    def _write_zarr(self, path: Path, frames: Iterable[Frames]) -> None:
        # Version 2, which every tool that scores forecasts can read.
        self.frame.reset_coords().to_zarr(path, zarr_format=2, consolidated=False)

        def make_array(name: str, dims: tuple[str, ...], shape: tuple[int, ...], attrs: dict[str, str]) -> zarr.Array:
            return zarr.open_group(path).create_array(
                name,
                shape=shape,
                chunks=(1, 1, *shape[2:]),
                dtype="float32",
                fill_value=np.nan,
                attributes={"_ARRAY_DIMENSIONS": list(dims), **attrs, **self._auxiliary(dims)},
            )

        self.fill(make_array, frames)
        zarr.consolidate_metadata(path)

    def _write_netcdf(self, path: Path, frames: Iterable[Frames]) -> None:
        self.frame.reset_coords().to_netcdf(path, engine="netcdf4")
        with netCDF4.Dataset(path, "a") as file:

            def make_array(name: str, dims: tuple[str, ...], shape: tuple[int, ...], attrs: dict[str, str]) -> Any:
                array = file.createVariable(name, "f4", dims, fill_value=np.nan, contiguous=True)
                array.setncatts(attrs | self._auxiliary(dims))
                return array

            self.fill(make_array, frames)


def check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix not in (".zarr", ".nc"):
        raise UserError(f"A forecast is written as .zarr or .nc, not as {path.name}.")
    if not path.exists():
        return
    if not overwrite:
        raise UserError(f"{path} exists already. Choose another name, or pass --overwrite (overwrite=True).")
    try:
        with xr.open_dataset(path, decode_times=False) as existing:
            is_forecast = "init_time" in existing.dims
    except (OSError, ValueError):
        is_forecast = False
    if not is_forecast:
        raise UserError(f"{path} is not a forecast, so it is not overwritten.")
