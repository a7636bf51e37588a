"""Puts a forecast's steps in their layout as they are made, in memory or on disk."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
import zarr

from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_writable, written_whole
from graphcast_ocean.model.layouts import Layout
from graphcast_ocean.model.rollout import Frames

MakeArray = Callable[[str, tuple[str, ...], tuple[int, ...], dict[str, str]], Any]
"""From a name, dimensions, shape and attributes to something that takes `array[starts, lead] = values`."""
SOURCE = "graphcast-ocean run"


def _fill(layout: Layout, make_array: MakeArray, frames: Iterable[Frames]) -> None:
    arrays = {}
    for name, output in layout.outputs.items():
        dims = (*layout.time_dims, *output.dims)
        arrays[name] = make_array(name, dims, tuple(layout.frame.sizes[dim] for dim in dims), output.attrs)
    for starts, lead, values, members in frames:
        place = (starts, lead - 1) if members is None else (starts.start, lead - 1, members)
        for name, output in layout.outputs.items():
            arrays[name][place] = output.maps(values)


def in_memory(layout: Layout, frames: Iterable[Frames]) -> xr.Dataset:
    dataset = layout.frame.copy()

    def make_array(name: str, dims: tuple[str, ...], shape: tuple[int, ...], attrs: dict[str, str]) -> np.ndarray:
        dataset[name] = dims, np.empty(shape, np.float32), attrs
        return dataset[name].values

    _fill(layout, make_array, frames)
    return dataset


def write(layout: Layout, path: Path, frames: Iterable[Frames]) -> None:
    with written_whole(path) as draft:
        (_write_zarr if path.suffix == ".zarr" else _write_netcdf)(layout, draft, frames)


def _auxiliary(frame: xr.Dataset, dims: tuple[str, ...]) -> dict[str, str]:
    names = [str(name) for name, c in frame.coords.items() if name not in frame.dims and set(c.dims) <= set(dims)]
    return {"coordinates": " ".join(names)} if names else {}


def _write_zarr(layout: Layout, path: Path, frames: Iterable[Frames]) -> None:
    # Version 2, which every tool that scores forecasts can read. A lone start is stored as 0, and where a chunk
    # of zeros is left out, zarr-python 2 reads whatever was in memory.
    layout.frame.reset_coords().to_zarr(path, zarr_format=2, consolidated=False, write_empty_chunks=True)
    one_by_one = (*layout.time_dims, layout.level_dim, layout.member_dim)

    def make_array(name: str, dims: tuple[str, ...], shape: tuple[int, ...], attrs: dict[str, str]) -> zarr.Array:
        return zarr.open_group(path).create_array(
            name,
            shape=shape,
            chunks=tuple(1 if dim in one_by_one else size for dim, size in zip(dims, shape, strict=True)),
            dtype="float32",
            fill_value=np.nan,
            attributes={"_ARRAY_DIMENSIONS": list(dims), **attrs, **_auxiliary(layout.frame, dims)},
        )

    _fill(layout, make_array, frames)
    zarr.consolidate_metadata(path)


def _write_netcdf(layout: Layout, path: Path, frames: Iterable[Frames]) -> None:
    layout.frame.reset_coords().to_netcdf(path, engine="netcdf4")
    with netCDF4.Dataset(path, "a") as file:
        # Every cell is written, so filling them first would write the file twice.
        file.set_fill_off()

        def make_array(name: str, dims: tuple[str, ...], shape: tuple[int, ...], attrs: dict[str, str]) -> Any:
            array = file.createVariable(name, "f4", dims, fill_value=np.nan, contiguous=True)
            array.setncatts(attrs | _auxiliary(layout.frame, dims))
            return array

        _fill(layout, make_array, frames)


def check_destination(path: Path, overwrite: bool) -> None:
    check_writable(path)
    if path.suffix not in (".zarr", ".nc"):
        raise UserError(f"A forecast is written as .zarr or .nc, not as {path.name}.")
    if not path.exists():
        return
    if not overwrite:
        raise UserError(f"{path} exists already. Choose another name, or pass --overwrite (overwrite=True).")
    try:
        with xr.open_dataset(path, decode_cf=False) as existing:
            # By its source, since a store of forcing has the same axes as a forecast.
            is_forecast = str(existing.attrs.get("source")).startswith(SOURCE) and "step" in existing.attrs
    except (OSError, ValueError):
        is_forecast = False
    if not is_forecast:
        raise UserError(f"{path} is not a forecast made by graphcast-ocean, so it is not overwritten.")
