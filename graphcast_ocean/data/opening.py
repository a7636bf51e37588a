"""From paths, sources or a Dataset to one archive."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from graphcast_ocean.data.axes import archive_of
from graphcast_ocean.data.field import Archive, Field, Index, Maps
from graphcast_ocean.data.labelled import as_dataset
from graphcast_ocean.data.masks import with_masks
from graphcast_ocean.data.merging import merge, shared_timeline
from graphcast_ocean.data.prepared import is_prepared, open_prepared
from graphcast_ocean.data.resampling import aggregated, coarser_grid, regridder_for
from graphcast_ocean.data.sources import DataSettings, Region, Source
from graphcast_ocean.data.stores import digest, identity_of, locations, open_locations
from graphcast_ocean.data.timeline import Step
from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.geometry.grid import COORDINATE_TOLERANCE, Grid

PathLike = str | os.PathLike[str]
Data = xr.Dataset | xr.DataArray | Archive | Source | PathLike | Sequence[PathLike] | Mapping[str, Any]
Files = list[tuple[str, xr.Dataset]]
"""Data sets, each with the name of the file or store that it came from."""


def open_dataset(data: Data, **settings: Any) -> xr.Dataset:
    """Opens NetCDF files or Zarr stores lazily, with dimensions time, [level], lat, lon.

    `data` is a file, store, folder, glob or URL, or a list of them. `settings` are the other keys of an
    experiment's `[data]` table, such as `rename`, `region` or `sources`.
    """
    return as_dataset(open_archive({"path": data, **settings} if settings else data))


def open_archive(data: Data, grid: Grid | None = None, step: Step | None = None) -> Archive:
    """`grid` and `step` are a model's: sources that ask to be regridded or aggregated are brought to them."""
    if isinstance(data, Archive):
        return data
    if isinstance(data, xr.Dataset | xr.DataArray):
        dataset = data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "values")
        archive = merge([archive_of(xr.decode_cf(dataset, decode_times=False), "the data")], "the data")
        return with_masks(archive, Source(path=("the data",)))
    table: Any = dict(data) if isinstance(data, Source | Mapping) else {"path": data}
    settings = DataSettings.parse(table)
    first = _open_source(settings)
    # A prepared store has been through all of this already, and holds its further sources.
    others = [source for source in settings.sources if list(source.path) not in first.made_from]
    first = _cropped(first, settings.region) if settings.region else first
    if settings.resolution or (settings.regrid and grid):
        target = coarser_grid(first.grid, settings.resolution) if settings.resolution else grid
        first = _regridded(first, target or first.grid, settings.replace(regrid=settings.regrid or "conservative"))
    step = Step.parse(settings.step) if settings.step else step if settings.aggregate else None
    if settings.aggregate and step is None:
        raise UserError("data.aggregate needs data.step, the step to aggregate to.")
    archives = [_aggregated(first, step, settings)]
    for source in others:
        timeline = shared_timeline(list(archives[0].fields.values()))
        archives.append(brought_to(_open_source(source), source, first.grid, timeline.spacing if timeline else None))
    merged = merge(archives, " and ".join(archive.name for archive in archives)) if others else archives[0]
    if grid is None and merged.grid.shape != first.grid.shape:
        raise UserError(
            f"{first.name} has {first.grid},\nbut a further source has only {merged.grid}. Set data.region."
        )
    shared_timeline(list(merged.fields.values()))
    methods = [(source.regrid, source.aggregate) for source in (settings, *others)]
    identities = [archive.identity for archive in archives if archive.identity]
    return replace(merged, identity=lambda: digest([own() for own in identities], first.lat, first.lon, step, methods))


def _open_source(source: Source) -> Archive:
    found = _locations_of(source)
    if prepared := _prepared(found):
        if source.conversions and source.conversions != prepared.conversions:
            raise UserError(
                f"{prepared.name} is a prepared store, which was not made with this {', '.join(source.conversions)}.\n"
                "Leave that out, or prepare the store again with it."
            )
        return prepared
    archive = archive_from(renamed(open_files(source), source), source)
    description = source.model_dump(include=set(Source.model_fields) - {"cache", "anonymous"})
    return replace(archive, identity=lambda: digest(description, [identity_of(location) for location in found]))


def _locations_of(source: Source) -> list[str]:
    return list(dict.fromkeys(location for pattern in source.path for location in locations(pattern)))


def _prepared(found: list[str]) -> Archive | None:
    return open_prepared(Path(found[0])) if len(found) == 1 and is_prepared(found[0]) else None


def open_files(source: Source) -> Files:
    found = _locations_of(source)
    if prepared := _prepared(found):
        if source.conversions and source.conversions == prepared.conversions:
            raise UserError(f"{prepared.name} was prepared with this {', '.join(source.conversions)}. Leave that out.")
        return [(prepared.name, as_dataset(prepared))]
    return [(_short(location), dataset) for location, dataset in open_locations(found, source)]


def renamed(files: Files, source: Source) -> Files:
    seen = {str(name) for _, dataset in files for name in dataset.variables}
    _check_known("rename", source.rename, seen, name_of(files, source))
    result = []
    for origin, dataset in files:
        renames = {old: new for old, new in source.rename.items() if old in dataset.variables}
        if taken := set(renames.values()) & (set(dataset.variables) - set(renames)):
            raise UserError(f'rename: {origin} already has a "{taken.pop()}".')
        dataset = dataset.drop_duplicates(list(dataset.indexes)) if source.drop_duplicates else dataset
        result.append((origin, dataset.rename(renames)))
    return result


def name_of(files: Files, source: Source) -> str:
    origins = {origin for origin, _ in files}
    return origins.pop() if len(origins) == 1 else ", ".join(map(_short, source.path[:3]))


def archive_from(files: Files, source: Source) -> Archive:
    """Merged, masked and converted as the source asks."""
    name = name_of(files, source)
    archive = with_masks(
        merge([archive_of(dataset, origin, source.time_attrs) for origin, dataset in files], name), source
    )
    for setting in ("variables", "scale", "offset", "units"):
        _check_known(setting, getattr(source, setting) or (), archive.fields, name)
    fields = {name: _converted(archive.fields[name], source) for name in source.variables or archive.fields}
    return replace(archive, fields=fields)


def brought_to(archive: Archive, source: Source, grid: Grid, step: Step | None) -> Archive:
    """Regridded and aggregated, as far as the source asks for that."""
    return _aggregated(_regridded(archive, grid, source), step, source)


def _short(location: str) -> str:
    return location if "://" in location else Path(location).name


def _check_known(setting: str, names: Any, known: Any, where: str) -> None:
    for name in names:
        if name not in known:
            raise UserError(f'{setting}: {where} has no "{name}". Nearest: {nearest_names(name, known)}.')


def _converted(field: Field, source: Source) -> Field:
    scale, offset = source.scale.get(field.name, 1.0), source.offset.get(field.name, 0.0)
    converted = field
    if (scale, offset) != (1, 0):

        def read(*where: Index) -> Maps:
            return (field.read(*where).astype(np.float64) * scale + offset).astype(np.float32)

        attrs = {key: value for key, value in field.attrs.items() if key != "units"}
        converted = replace(field, read=read, attrs=attrs, dtype=np.dtype(np.float32))
    if field.name in source.units:
        converted = replace(converted, attrs=converted.attrs | {"units": source.units[field.name]})
    return converted


def _cropped(archive: Archive, region: Region) -> Archive:
    (south, north), (west, east), slack = region.lat, region.lon, COORDINATE_TOLERANCE
    width = (east - west) % 360 or 360
    lat = archive.lat[(archive.lat >= south - slack) & (archive.lat <= north + slack)]
    lon = archive.lon[(archive.lon - west + slack) % 360 <= width + 2 * slack]
    if min(len(lat), len(lon)) < 2:
        raise UserError(f"data.region holds fewer than 2 × 2 cells of {archive.name}, which has {archive.grid}.")
    return replace(archive, lat=lat, lon=lon)


def _regridded(archive: Archive, grid: Grid, source: Source) -> Archive:
    if source.regrid is None or grid.find_in(archive.lat, archive.lon) is not None:
        return archive
    regridder = regridder_for(archive.grid, grid, source.regrid)
    if not regridder.covers_target:
        raise UserError(f"{archive.name} has {archive.grid},\nwhich does not cover {grid}.")
    fields = {name: regridder(field) for name, field in archive.fields.items()}
    return replace(archive, lat=grid.lat, lon=grid.lon, fields=fields)


def _aggregated(archive: Archive, step: Step | None, source: Source) -> Archive:
    if source.aggregate is None or step is None:
        return archive
    return replace(archive, fields={name: aggregated(f, step, source.aggregate) for name, f in archive.fields.items()})
