"""An archive as a lazy xarray Dataset."""

from typing import Any, cast

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from graphcast_ocean.data.field import ONLY, Archive, Field, Index
from graphcast_ocean.data.merging import shared_timeline
from graphcast_ocean.data.timeline import Timeline
from graphcast_ocean.data.vertical import Levels, all_levels
from graphcast_ocean.geometry.grid import match_coordinates

LAT_ATTRIBUTES = {"standard_name": "latitude", "units": "degrees_north"}
LON_ATTRIBUTES = {"standard_name": "longitude", "units": "degrees_east"}


class _LazyField(BackendArray):
    """A field on the Dataset's axes; NaN at the times and levels that it lacks."""

    def __init__(self, field: Field, archive: Archive, timeline: Timeline | None, levels: Levels | None) -> None:
        self.field = field
        self.positions: dict[str, Index] = {}
        if field.timeline and timeline:
            unit = timeline.spacing.unit if timeline.spacing else "second"
            self.positions["time"] = field.timeline.find(timeline.ticks(unit), unit)
        if field.levels and levels:
            self.positions["level"] = field.levels.find(levels.values)
        self.positions["lat"] = match_coordinates(archive.lat, field.lat)
        self.positions["lon"] = match_coordinates(archive.lon, field.lon)
        self.shape = tuple(map(len, self.positions.values()))
        complete = field.mask is None and all((index >= 0).all() for index in self.positions.values())
        self.dtype = field.dtype if complete else np.result_type(field.dtype, np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        chosen = {dim: index[part] for (dim, index), part in zip(self.positions.items(), key, strict=True)}
        wanted = [np.atleast_1d(chosen.get(dim, ONLY)) for dim in ("time", "level", "lat", "lon")]
        values = np.full([len(index) for index in wanted], np.nan if self.dtype.kind == "f" else 0, self.dtype)
        present = [index >= 0 for index in wanted]
        if all(mask.any() for mask in present):
            values[np.ix_(*present[:2])] = self.field.read_sea(*(index[index >= 0] for index in wanted))
        return values.reshape([index.size for index in chosen.values() if index.ndim])


def as_dataset(archive: Archive) -> xr.Dataset:
    fields = list(archive.fields.values())
    timeline = shared_timeline(fields)
    verticals = [field.levels for field in fields if field.levels]
    levels = all_levels(verticals, archive.name) if verticals else None
    coords: dict[str, Any] = {"time": timeline.index} if timeline else {}
    coords |= levels.coordinates("level") if levels else {}
    coords |= {"lat": ("lat", archive.lat, LAT_ATTRIBUTES), "lon": ("lon", archive.lon, LON_ATTRIBUTES)}
    variables = {}
    for field in fields:
        lazy = _LazyField(field, archive, timeline, levels)
        data = indexing.CopyOnWriteArray(cast(Any, indexing.LazilyIndexedArray(lazy)))
        variables[field.name] = xr.Variable(tuple(lazy.positions), data, field.attrs)
    return xr.Dataset(variables, coords, dict(archive.attrs))
