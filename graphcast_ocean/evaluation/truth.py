"""Opens the truth, which is a series of frames or a reference laid out as OceanBench's are."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import xarray as xr

from graphcast_ocean.data.field import Archive, Field, Index, Maps
from graphcast_ocean.data.issues import OCEANBENCH_LEAD
from graphcast_ocean.data.merging import merge
from graphcast_ocean.data.opening import Data, open_archive
from graphcast_ocean.data.prepared import is_prepared
from graphcast_ocean.data.sources import Source
from graphcast_ocean.data.stores import locations, open_locations
from graphcast_ocean.data.timeline import DAY, Step, Ticks, Timeline
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.contender import with_standard_names
from graphcast_ocean.evaluation.saved import Forecast, SavedForecast
from graphcast_ocean.geometry.grid import Grid

Frame = TypeVar("Frame")
_HELD_BYTES = 256 << 20


def open_truth(data: Data, grid: Grid, step: Step | None) -> Archive:
    if (reference := _oceanbench_reference(data)) is None:
        return with_standard_names(open_archive(data, grid, step))
    saved = SavedForecast(reference)
    parts = [
        replace(saved.at(saved.leads[0]), fields={field.name: field})
        for variable in saved.variables
        for field in _new_days([(lead, saved.at(lead).fields[variable.name]) for lead in saved.leads])
    ]
    return merge(parts, "the data" if isinstance(reference, xr.Dataset) else saved.name)


def _oceanbench_reference(data: Data) -> Forecast | None:
    if isinstance(data, xr.Dataset):
        return data if OCEANBENCH_LEAD in data.dims else None
    source = Source.parse({"path": os.fspath(data)}) if isinstance(data, str | os.PathLike) else data
    if not isinstance(source, Source) or len(source.path) > 1 or source.model_fields_set != {"path"}:
        return None
    first = locations(source.path[0])[:1]
    laid_out = not is_prepared(first[0]) and OCEANBENCH_LEAD in open_locations(first, source)[0][1].dims
    return source.path[0] if laid_out else None


def _new_days(by_lead: list[tuple[int, Field]]) -> Iterable[Field]:
    """Weeks of ten days overlap, so each lead gives only the days that no earlier lead has."""
    seen: dict[int, tuple[Field, int]] = {}
    for lead, field in by_lead:
        assert field.timeline
        valid = Timeline(field.timeline.seconds + (lead - 1) * DAY, field.timeline.calendar)
        days = valid.ticks("day").tolist()
        for frame in [frame for frame, day in enumerate(days) if day in seen][:1]:
            if not np.allclose(_top(field, frame), _top(*seen[days[frame]]), 1e-4, 1e-6, equal_nan=True):
                raise UserError(
                    f'"{field.name}" in {field.origin} has two different frames for {valid.label(frame)},\n'
                    "so it is a forecast and cannot be the truth. To compare two forecasts, name both before --data."
                )
        if new := [frame for frame, day in enumerate(days) if day not in seen]:
            seen |= {days[frame]: (field, frame) for frame in new}
            yield replace(field, timeline=valid[new], read=partial(_read_among, field, np.array(new)))


def _top(field: Field, frame: int) -> Maps:
    levels, rows, columns = field.whole
    return field.read(np.array([frame]), levels[:1], rows, columns)


def _read_among(field: Field, chosen: Index, frames: Index, *where: Index) -> Maps:
    return field.read(chosen[frames], *where)


class Recent(Generic[Frame]):
    """Keeps the frames that later starts and leads will ask for again, the latest first if not all fit."""

    def __init__(self, read: Callable[[Ticks], Iterable[Frame]], wanted: Ticks, frame_bytes: int) -> None:
        """`wanted` has each tick as often as it will be asked for."""
        self._read, self._uses, self._spare = read, Counter(wanted.ravel().tolist()), _HELD_BYTES // frame_bytes
        self._held: dict[int, Frame] = {}

    def __call__(self, ticks: Ticks) -> list[Frame]:
        if new := [tick for tick in ticks if tick not in self._held]:
            self._held |= zip(new, self._read(np.array(new)), strict=True)
        frames = [self._held[tick] for tick in ticks]
        self._uses.subtract(ticks.tolist())
        kept = {*ticks, *sorted(self._held, reverse=True)[: self._spare]}
        self._held = {tick: self._held[tick] for tick in kept if self._uses[tick] > 0}
        return frames
