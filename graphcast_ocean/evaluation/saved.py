"""A forecast that is already made, by anyone: a Dataset, or files."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path

import numpy as np
import xarray as xr

from graphcast_ocean.data.axes import archive_of
from graphcast_ocean.data.channels import Variable, size_of
from graphcast_ocean.data.field import ONLY, Archive, Maps
from graphcast_ocean.data.merging import merge
from graphcast_ocean.data.opening import Files, open_files
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.sources import Source
from graphcast_ocean.data.split import SplitSettings
from graphcast_ocean.data.task import TaskSettings, variable_of
from graphcast_ocean.data.timeline import Clock, Step, Timeline
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.contender import Block, Stream, read_maps, with_standard_names
from graphcast_ocean.evaluation.layouts import layout_of
from graphcast_ocean.geometry.grid import Grid

Forecast = xr.Dataset | xr.DataArray | str | os.PathLike[str]
_BLOCK_BYTES = 16 << 20


class SavedForecast:
    folder: Path | None = None

    def __init__(self, forecast: Forecast) -> None:
        files = _opened(forecast)
        self.name = "the forecast" if isinstance(forecast, xr.Dataset | xr.DataArray) else Path(forecast).name
        layouts = [layout_of(dataset, origin) for origin, dataset in files]
        self.step, self.late, self.members = layouts[0].step, layouts[0].late, len(layouts[0].members)
        self.leads: Sequence[int] = list(layouts[0].series)
        for (origin, _), layout in zip(files, layouts, strict=True):
            if (layout.step, layout.late, list(layout.series)) != (self.step, self.late, self.leads):
                raise UserError(f"{origin} has other leads than {files[0][0]}, so they are not parts of one forecast.")
            if len(layout.members) != self.members:
                raise UserError(f"{origin} has {len(layout.members)} members, but {files[0][0]} has {self.members}.")
        self._series = [(origin, layout.series) for (origin, _), layout in zip(files, layouts, strict=True)]
        self._selections = [layout.members for layout in layouts]
        self._archives: dict[tuple[int, int], Archive] = {}
        first, attrs = self.at(self.leads[0]), files[0][1].attrs
        self.variables = tuple(variable_of(first, name, "state", TaskSettings()) for name in first.fields)
        self.grid, self.boundary = first.grid, int(attrs.get("boundary_cells", 0))
        trained = str(attrs.get("training_period", "")).split("/")
        self.split = SplitSettings.parse({"train": trained} if len(trained) == 2 else {})

    def count_in(self, step: Step) -> None:
        """Numbers the leads by a finer step, so that a 12-hourly forecast can meet a 6-hourly one."""
        if self.step and self.step != step and self.step.is_multiple_of(step):
            factor = self.step.ticks(step.unit) // step.ticks(step.unit)
            self.step, self.late, self.leads = step, factor * self.late, [factor * lead for lead in self.leads]
            self._series = [(origin, dict(zip(self.leads, own.values(), strict=True))) for origin, own in self._series]
            self._archives = {}

    def at(self, lead: int, member: int = 0) -> Archive:
        """Every start's forecast for one lead, stamped as the file labels the start."""
        if (lead, member) not in self._archives:
            files = zip(self._series, self._selections, strict=True)
            parts = [archive_of(series[lead].isel(own[member], drop=True), origin) for (origin, series), own in files]
            self._archives[lead, member] = with_standard_names(merge(parts, self.name))
        return self._archives[lead, member]

    def starts(self, clock: Clock, steps: int) -> Starts:
        timelines = [field.timeline for field in self.at(self.leads[0]).fields.values() if field.timeline]
        for timeline in timelines:
            self._check_times(timeline, clock)
        return reduce(np.intersect1d, [line.ticks(clock.unit) for line in timelines]) - self.late * clock.stride

    def _check_times(self, timeline: Timeline, clock: Clock) -> None:
        timeline.check_calendar(self.name, clock.timeline, "the data")
        if (np.diff(timeline.ticks(clock.unit)) == 0).any():
            raise UserError(f"The data has one frame a {clock.unit}, but {self.name} has several starts in one.")

    def stream(self, clock: Clock, starts: Starts, leads: Sequence[int], grid: Grid) -> Stream:
        def blocks(size: int) -> Iterator[list[Block]]:
            for first in range(0, len(starts), size):
                labels = starts[first : first + size] + self.late * clock.stride
                for lead in leads:
                    yield [_SavedBlock(self.at(lead, member), labels, clock, grid) for member in range(self.members)]

        start_bytes = 4 * self.members * size_of(self.variables) * len(grid.lat) * len(grid.lon)
        return Stream(max(1, _BLOCK_BYTES // start_bytes), False, blocks)


def open_forecasts(forecasts: Mapping[str, Forecast], other_steps: Iterable[Step] = ()) -> dict[str, SavedForecast]:
    """All in the finest step that any of them has."""
    opened = {name: SavedForecast(forecast) for name, forecast in forecasts.items()}
    if steps := [*other_steps, *(own.step for own in opened.values() if own.step)]:
        for own in opened.values():
            own.count_in(min(steps, key=lambda step: step.days))
    return opened


class _SavedBlock:
    """Reads only the levels that are asked for, and each only once."""

    def __init__(self, archive: Archive, labels: Starts, clock: Clock, grid: Grid) -> None:
        self.archive, self.labels, self.unit, self.grid = archive, labels, clock.unit, grid
        self._held: dict[tuple[str, int], np.ndarray] = {}

    def __call__(self, variable: Variable) -> Maps:
        field = self.archive.fields[variable.name]
        assert field.timeline
        levels = field.levels.find(variable.levels) if field.levels else ONLY
        if new := [level for level in levels if (field.name, level) not in self._held]:
            maps = read_maps(field, field.timeline.find(self.labels, self.unit), np.array(new), self.grid)
            if variable.is_sea_ice:
                # NaN is open water, as in any other data, unless the whole frame is lost.
                maps = np.where(np.isnan(maps) & ~np.isnan(maps).all(axis=(1, 2, 3), keepdims=True), 0, maps)
            self._held |= {(field.name, level): maps[:, at] for at, level in enumerate(new)}
            if len(new) == len(levels):
                return maps
        return np.stack([self._held[field.name, level] for level in levels], axis=1)


def _opened(forecast: Forecast) -> Files:
    if isinstance(forecast, xr.DataArray):
        forecast = forecast.to_dataset(name=forecast.name or "values")
    if isinstance(forecast, xr.Dataset):
        return [("the forecast", xr.decode_cf(forecast, decode_times=False, decode_timedelta=False))]
    return open_files(Source.parse({"path": os.fspath(forecast)}))
