"""Decides what forces each step of each start when the forcing has a source of its own, and says so."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphcast_ocean.console import log
from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.conventions import is_accumulation
from graphcast_ocean.data.field import Archive, Field
from graphcast_ocean.data.matching import find_field
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Sampler, Starts
from graphcast_ocean.data.supplied import Supply, held_on, require_all, supplied_fields
from graphcast_ocean.data.timeline import Clock, Ticks
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.inputs import check_times, stored_forcing


def forcing_attributes(record: Record, supply: Supply | None, announce: bool) -> dict[str, str]:
    """A forecast's record of whether its forcing could have been known at the start."""
    if supply and supply.issues:
        offset, hold = supply.source.lead_offset or 0, supply.source.hold_last
        return {"forcing": f"the latest forecast issued by each start, with lead_offset {offset} and hold_last {hold}"}
    if not stored_forcing(record.channels):
        return {}
    if announce:
        log.warning(
            f"The forcing is read from {(supply or record.archive).name} at each step's own date. If that is an "
            "analysis it knows the future, and the scores do not compare with those of real forecasts."
        )
    return {"forcing": "a series, read at each step's own time"}


def forced_by_series(sampler: Sampler, supply: Supply) -> Sampler:
    archive = supply.series()
    fields = supplied_fields(archive, _taken_from(archive, sampler.record), sampler.record.clock)
    return replace(sampler, record=sampler.record.with_fields(fields))


def _taken_from(archive: Archive, record: Record) -> list[Variable]:
    """The forcings that the archive must supply. Others, such as rivers beside a weather forecast, stay the data's."""

    def holds(source: Archive, variable: Variable) -> bool:
        return find_field(source, variable.name, variable.attrs, bool(variable.levels)) is not None

    wanted = stored_forcing(record.channels)
    if not wanted:
        raise UserError("The model reads no forcing, so there is nothing to take from a forcing source.")
    own = [v for v in wanted if not holds(archive, v) and holds(record.archive, v)]
    taken = [variable for variable in wanted if variable not in own] or wanted
    require_all(archive, taken)
    if own:
        names = ", ".join(f'"{variable.name}"' for variable in own)
        log.warning(f"The forcing has no {names}: read from {record.archive.name} instead, at each step's own time.")
    return taken


@dataclass(frozen=True, eq=False)
class ForecastForcing:
    """For each start, the latest forecast that had been issued by then. All dates are checked when this is made."""

    sampler: Sampler
    starts: Starts
    steps: int
    fields: Sequence[Mapping[str, Field]]

    @classmethod
    def plan(cls, sampler: Sampler, supply: Supply, starts: Starts, steps: int) -> "ForecastForcing":
        record, clock, hold = sampler.record, sampler.record.clock, supply.source.hold_last
        check_times(record, starts)
        issues = [supply.issue_for(start) for start in starts.tolist()]
        archives = {issue: supply.issued(issue) for issue in set(issues)}
        variables, planned = _taken_from(archives[issues[0]], record), []
        for start, issue in zip(starts.tolist(), issues, strict=True):
            require_all(archives[issue], variables)
            fields = supplied_fields(archives[issue], variables, clock)
            _refuse_running_totals(fields, archives[issue])
            used = _times_used(fields, clock, start, steps, hold)
            log.info(_describe(clock, start, supply.date_of(issue), used))
            planned.append({name: held_on(field, hold, clock) for name, field in fields.items()})
        return cls(sampler, starts, steps, planned)

    def __iter__(self) -> Iterator[tuple[Sampler, Starts]]:
        """Each start with a sampler that holds its inputs, so that checking them does not read them a second time."""
        channels, around = self.sampler.record.channels, self.sampler.record.clock.around
        for start, fields in zip(self.starts[:, None], self.fields, strict=True):
            record = self.sampler.record.with_fields(fields)
            record.hold(channels.of("state"), around(start, 1 - channels.history, 0))
            record.hold(
                [v for v in channels.variables if v.name in fields and not v.with_history], around(start, 1, self.steps)
            )
            yield replace(self.sampler, record=record), start


def _refuse_running_totals(fields: Mapping[str, Field], archive: Archive) -> None:
    for field in fields.values():
        if is_accumulation(field.name, field.attrs) and field.attrs.get("GRIB_stepType") == "accum":
            raise UserError(
                f'"{field.name}" in {archive.name} is a GRIB accumulation: a total since its forecast began.\n'
                "Take the differences between leads, and remove the attribute GRIB_stepType."
            )


def _times_used(fields: Mapping[str, Field], clock: Clock, start: int, steps: int, hold: int) -> Ticks:
    """When each step's forcing is valid: at the step's own time, unless the last lead stands in."""
    used = ticks = clock.around(np.array(start), 1, steps)
    for field in fields.values():
        if field.timeline is None:
            raise UserError(f'"{field.name}" in {field.origin} has no leads.')
        last = int(field.timeline.ticks(clock.unit)[-1])
        own = np.where((ticks > last) & (ticks <= last + hold * clock.stride), last, ticks)
        if (absent := np.flatnonzero(field.timeline.find(own, clock.unit) < 0)).size:
            raise UserError(
                f'Step {absent[0] + 1} from {clock.period(start)} needs "{field.name}" at '
                f"{clock.period(ticks[absent[0]])}, but the latest forecast by that start, in {field.origin}, "
                f"is valid from {field.timeline}.\n"
                "Check lead_offset, ask for fewer steps, or let the last lead stand in with hold_last (--hold-last)."
            )
        used = np.minimum(used, own)
    return used


def _describe(clock: Clock, start: int, issued: str, used: Ticks) -> str:
    steps = (
        f"step {step} {clock.period(tick)}" + " (held)" * (tick < start + step * clock.stride)
        for step, tick in enumerate(used.tolist(), 1)
    )
    return f"Start {clock.period(start)}, forced by the forecast of {issued}: {', '.join(steps)}"
