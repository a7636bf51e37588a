"""Forcing that comes from elsewhere than the initial state: another series, forecasts, or a coupled model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.field import Archive, Field, Index, Maps
from graphcast_ocean.data.issues import Issues
from graphcast_ocean.data.matching import check_grid, find_field, require_field
from graphcast_ocean.data.opening import Data, Files, archive_from, brought_to, name_of, open_files, renamed
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.sources import ForcingSource, Source
from graphcast_ocean.data.timeline import Clock, Timeline
from graphcast_ocean.errors import UserError


class Supply:
    """A source of forcing, opened for one model's grid and step.

    `forcing` is a path, a Dataset, or a table of settings whose `path` is either; `settings` add to that table.
    """

    def __init__(self, forcing: Data, record: Record, **settings: Any) -> None:
        table: dict[str, Any] = dict(forcing) if _is_table(forcing) else {"path": forcing}  # type: ignore[arg-type]
        table |= {key: value for key, value in settings.items() if value is not None}
        if isinstance(given := table.get("path"), xr.Dataset | xr.DataArray):
            self.source = ForcingSource.parse(table | {"path": "the forcing"})
            dataset = given if isinstance(given, xr.Dataset) else given.to_dataset(name=given.name or "values")
            files = [("the forcing", xr.decode_cf(dataset, decode_times=False, decode_timedelta=False))]
        else:
            self.source = ForcingSource.parse(table)
            files = open_files(self.source)
        self.record, self.name, self.files = record, name_of(files, self.source), renamed(files, self.source)
        self.issues = Issues.of(self.files, self.source)
        if self.issues is None and (self.source.lead_offset is not None or self.source.hold_last):
            raise UserError(f"lead_offset and hold_last are for forecasts by start and lead, but {self.name} has none.")

    def series(self) -> Archive:
        return self._archive(self.files, self.source)

    def issue_for(self, start: int) -> int:
        """Never a forecast issued after the start, which would know more than a real forecast can."""
        assert self.issues
        clock = self.record.clock
        if (issue := self.issues.latest_at(start, clock.spacing)) < 0:
            raise UserError(
                f"No forecast in {self.name} was issued by the start, {clock.label(start)}; "
                f"the first is dated {self.date_of(0)}."
            )
        return issue

    def date_of(self, issue: int) -> str:
        assert self.issues
        return self.issues.dates.label(issue)

    def issued(self, issue: int) -> Archive:
        assert self.issues
        source = self.source.replace(time_units=None, calendar=None)
        archive = self._archive(self.issues.files_of(issue, self.record.clock.step), source)
        return replace(archive, name=f"the forecast of {self.date_of(issue)} in {self.name}")

    def _archive(self, files: Files, source: Source) -> Archive:
        grid = self.record.domain.points.grid
        archive = brought_to(archive_from(files, source), source, grid, self.record.clock.step)
        check_grid(archive, grid)
        return archive


def _is_table(forcing: Data) -> bool:
    return isinstance(forcing, Source | Mapping) and not isinstance(forcing, xr.Dataset)


def supplied_fields(archive: Archive, variables: Sequence[Variable], clock: Clock) -> dict[str, Field]:
    """Those of the variables that the archive has, by the model's names."""
    found = {v.name: field for v in variables if (field := find_field(archive, v.name, v.attrs, bool(v.levels)))}
    for field in found.values():
        if field.timeline:
            field.timeline.check_calendar(archive.name, clock.timeline, "the initial state")
        if field.timeline and field.timeline.spacing and field.timeline.spacing.unit != clock.unit:
            raise UserError(
                f'"{field.name}" in {archive.name} has frames {field.timeline.spacing} apart, but the model steps by '
                f"{clock.step}.\nIf they are finer, set `aggregate` for the forcing."
            )
    return found


def require_all(archive: Archive, variables: Sequence[Variable]) -> None:
    for variable in variables:
        require_field(archive, variable.name, variable.attrs, bool(variable.levels))


def held_on(field: Field, steps: int, clock: Clock) -> Field:
    """The field with its last frame repeated for so many steps."""
    if field.timeline is None or not steps:
        return field
    line = field.timeline
    further = line[-1].after(np.arange(1, steps + 1), clock.step)

    def read(frames: Index, *where: Index) -> Maps:
        return field.read(np.minimum(frames, len(line) - 1), *where)

    timeline = Timeline(np.concatenate([line.seconds, further.seconds]), line.calendar)
    return replace(field, timeline=timeline, read=read, native=field.native and held_on(field.native, steps, clock))
