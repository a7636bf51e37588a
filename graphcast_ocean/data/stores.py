"""Finds and opens NetCDF files and Zarr stores, on disk or in the cloud."""

import asyncio
import glob
import hashlib
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import fsspec
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from graphcast_ocean.data.sources import Source
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import cache_folder
from graphcast_ocean.settings import is_url

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zmetadata")
_METADATA_KEYS = (*_ZARR_MARKERS, ".zarray", ".zattrs")
_ATTEMPTS = 7
_FIRST_RETRY_SECONDS = 0.05
_DECODING: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False, "chunks": None}
_DATE_RANGE = re.compile(r"\{(\d{8}|\d{4}-\d\d-\d\d)\.\.(\d{8}|\d{4}-\d\d-\d\d)(?:\.\.([1-9]\d*))?\}")
_OPENING_THREADS = 16


def locations(pattern: str) -> list[str]:
    """The files and stores that a file, store, folder, glob or URL stands for."""
    if dates := _DATE_RANGE.search(pattern):
        return [location for date in _dates_in(dates) for location in locations(pattern.replace(dates[0], date))]
    if is_url(pattern):
        if "*" in pattern:
            raise UserError(f"{pattern}: a URL cannot hold *. List the files, or give dates as {{20240103..20241225}}.")
        return [pattern.rstrip("/")]
    path = Path(pattern)
    if is_zarr(path) or path.is_file():
        return [pattern]
    if path.is_dir():
        found = [entry for entry in path.iterdir() if entry.suffix.lower() in _NETCDF_SUFFIXES or is_zarr(entry)]
        found = [entry for entry in found if not entry.name.startswith(".")]
        if not found:
            raise UserError(f"The folder {pattern} holds no NetCDF file and no Zarr store.")
        return sorted(map(str, found))
    matches = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207  (pathlib cannot glob an absolute pattern)
    if not matches:
        raise UserError(f"No file matches {pattern}.")
    return [location for match in matches for location in locations(match)]


def _dates_in(written: re.Match[str]) -> list[str]:
    """A web server cannot be globbed, so `{20240103..20241225..7}` stands for every seventh day."""
    first, last = (pd.to_datetime(text, errors="coerce") for text in written.group(1, 2))
    if not first <= last:
        raise UserError(f"{written[0]} is not a range from an earlier date to a later one.")
    days = pd.date_range(first, last, freq=f"{written[3] or 1}D")
    return list(days.strftime("%Y-%m-%d" if "-" in written[1] else "%Y%m%d"))


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in _ZARR_MARKERS)


def open_locations(found: list[str], source: Source) -> list[tuple[str, xr.Dataset]]:
    """Each file, store, or group of a store that has only groups: lazily, with values decoded and times not."""
    # Opening a remote store is mostly waiting. The NetCDF library is not safe in threads.
    remote = all(is_url(location) and not location.lower().endswith(_NETCDF_SUFFIXES) for location in found)
    with ThreadPoolExecutor(_OPENING_THREADS if remote else 1) as pool:
        opened = list(pool.map(lambda location: _open_location(location, source), found))
    return [(location, dataset) for location, datasets in zip(found, opened, strict=True) for dataset in datasets]


def _open_location(location: str, source: Source) -> list[xr.Dataset]:
    try:
        if is_url(location):
            return _open_remote(location, source)
        if Path(location).is_dir():
            return _open_zarr(_GuardedStore(LocalStore(location, read_only=True)))
        return [_open_netcdf(location)]
    except UserError:
        raise
    except Exception as error:  # Every format and every cloud client has errors of its own.
        raise UserError(f"Cannot open {location}: {str(error)[:300] or type(error).__name__}") from error


def _open_netcdf(path: str) -> xr.Dataset:
    with Path(path).open("rb") as file:
        classic = file.read(4) in (b"CDF\x01", b"CDF\x02", b"CDF\x05")
    dataset = xr.open_dataset(path, engine="netcdf4", **_DECODING)
    # The library reads zeros, without complaint, past the end of a classic file whose download broke off.
    if classic and Path(path).stat().st_size < (promised := _least_bytes(dataset)):
        raise UserError(f"{path} is cut short: its header promises {promised:,} bytes or more. Download it again.")
    # A closed file opens again when it is read, so files that are never read hold no handle.
    dataset.close()
    return dataset


def _least_bytes(dataset: xr.Dataset) -> int:
    """Of a classic file: its values, and in its header the names and the attributes that are text."""
    values = sum(v.size * np.dtype(v.encoding.get("dtype", v.dtype)).itemsize for v in dataset.variables.values())
    described = [dataset.attrs, *(variable.attrs | {name: ""} for name, variable in dataset.variables.items())]
    texts = [(key, text) for own in described for key, text in own.items() if isinstance(text, str)]
    return values + sum(8 + len(key) + len(text) for key, text in texts)


def _open_remote(url: str, source: Source) -> list[xr.Dataset]:
    # Anonymous first, so that a public bucket needs no setting and starts no search for credentials.
    if source.anonymous is None and not url.startswith("http"):
        try:
            return _open_remote(url, source.replace(anonymous=True))
        except Exception:
            return _open_remote(url, source.replace(anonymous=False))
    options = _storage_options(url, source)
    if url.lower().endswith(_NETCDF_SUFFIXES):
        cache = {"cache_storage": source.cache or str(cache_folder("downloads")), "check_files": True}
        return [_open_netcdf(fsspec.open_local(f"filecache::{url}", filecache=cache, **{url.split(":")[0]: options}))]
    store = _GuardedStore(FsspecStore.from_url(url, options, read_only=True), attempts=_ATTEMPTS)
    datasets = _open_zarr(store)
    if source.cache:
        # A store that has grown since gets a fresh cache, because its last chunks have changed.
        extent = [part for dataset in datasets for part in (dict(dataset.sizes), dataset.attrs)]
        store.cache = LocalStore(Path(source.cache) / digest(url, *extent))
    return datasets


def _storage_options(url: str, source: Source) -> dict[str, Any]:
    endpoint = {"endpoint_url": source.endpoint} if source.endpoint else {}
    if url.startswith("s3://"):
        return {"anon": source.anonymous, **endpoint}
    if url.startswith(("gs://", "gcs://")):
        return {"token": "anon" if source.anonymous else "google_default", **endpoint}
    return {}


def _open_zarr(store: "_GuardedStore") -> list[xr.Dataset]:
    root = zarr.open_group(store, mode="r")
    # OceanBench's stores have a group for each variable.
    groups = [] if any(root.array_keys()) else [group for _, group in sorted(root.groups())]
    layout = {"consolidated": root.metadata.consolidated_metadata is not None, "zarr_format": root.metadata.zarr_format}
    return [_open_group(store, group, layout) for group in groups or [root]]


def _open_group(store: "_GuardedStore", group: zarr.Group, layout: dict[str, Any]) -> xr.Dataset:
    dataset = xr.open_dataset(cast(Any, store), engine="zarr", group=group.path or None, **layout, **_DECODING)
    for name, array in group.arrays():
        variable = dataset.variables[name]
        missing = [variable.encoding.get(key) for key in ("_FillValue", "missing_value")]
        reads_as_missing = array.fill_value is not None and (
            array.fill_value != array.fill_value or any(np.any(value == array.fill_value) for value in missing)
        )
        # Writers leave out chunks that hold only the fill value. That is harmless in a mask or an axis, and
        # is caught later where it reads as missing; in a series it would pass for data.
        if not reads_as_missing and any("time" in str(dim).lower() for dim in variable.dims) and variable.ndim > 2:
            store.complete_arrays += (f"{array.path}/",)
    return dataset


class _GuardedStore(WrapperStore[Store]):
    """Adds retries, a local cache, and an error for chunks that must not be absent."""

    def __init__(self, store: Store, attempts: int = 1) -> None:
        super().__init__(store)
        self.attempts = attempts
        self.cache: LocalStore | None = None
        self.complete_arrays: tuple[str, ...] = ()

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        is_chunk = not key.endswith(_METADATA_KEYS)
        cache_key = key if byte_range is None else f"{key}.{digest(byte_range)}"
        if self.cache and is_chunk and (cached := await self.cache.get(cache_key, prototype)) is not None:
            return cached
        value = await self._get_with_retries(key, prototype, byte_range)
        if value is None and is_chunk and key.startswith(self.complete_arrays):
            raise UserError(f"the chunk {key} is absent.")
        if self.cache and is_chunk and value is not None:
            await self.cache.set(cache_key, value)
        return value

    async def _get_with_retries(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None
    ) -> Buffer | None:
        for attempt in range(self.attempts - 1):
            try:
                return await self._store.get(key, prototype, byte_range)
            except Exception as error:
                if isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403):
                    raise
                await asyncio.sleep(_FIRST_RETRY_SECONDS * 2**attempt)
        return await self._store.get(key, prototype, byte_range)


def digest(*parts: object) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.ravel().view(np.uint8).data if isinstance(part, np.ndarray) else repr(part).encode())
    return hashed.hexdigest()[:24]


def identity_of(location: str) -> str:
    """Changes when a local file does. For a URL it is only the address, so a cache must look at some values too."""
    return digest(location, *([] if is_url(location) else sorted(_file_states(location))))


def _file_states(path: str) -> Iterator[tuple[str, int, int]]:
    files = (
        [path] if Path(path).is_file() else (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
    )
    for file in files:
        status = Path(file).stat()
        yield file, status.st_size, status.st_mtime_ns
