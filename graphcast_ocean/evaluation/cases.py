"""What several systems and the truth have in common, so that all are scored on the same cases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from jaxtyping import Int

from graphcast_ocean.console import tracked
from graphcast_ocean.data.channels import Channels, Variable
from graphcast_ocean.data.conventions import units_differ
from graphcast_ocean.data.domain import find_domain
from graphcast_ocean.data.field import Archive, Field
from graphcast_ocean.data.matching import find_field
from graphcast_ocean.data.record import Record, clock_of
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.split import Period
from graphcast_ocean.data.timeline import Clock
from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.evaluation.contender import Block, Contender
from graphcast_ocean.geometry.grid import Grid

MODEL = "model"
"""The name of a system that is scored alone."""


@dataclass(frozen=True, eq=False)
class Cases:
    systems: Mapping[str, Contender]
    truth: Archive
    grid: Grid
    clock: Clock
    starts: Starts
    leads: list[int]
    notes: list[str]

    @property
    def valid_ticks(self) -> Int[np.ndarray, "start lead"]:
        return self.starts[:, None] + self.clock.stride * np.array(self.leads)

    def blocks(self) -> Iterator[tuple[slice, int, dict[str, Sequence[Block]]]]:
        """Which starts, which lead, and what the members of each system forecast there."""
        streams = [system.stream(self.clock, self.starts, self.leads, self.grid) for system in self.systems.values()]
        size = min(streams, key=lambda stream: (not stream.insists, stream.size)).size
        places = [(slice(at, at + size), lead) for at in range(0, len(self.starts), size) for lead in self.leads]
        steps = zip(places, *(stream.blocks(size) for stream in streams), strict=True)
        for (own, lead), *blocks in tracked(steps, len(places), "Scores"):
            yield own, lead, dict(zip(self.systems, blocks, strict=True))


def spoken(system: str) -> str:
    return "the model" if system == MODEL else system


def shared_cases(
    systems: Mapping[str, Contender], truth: Archive, steps: int | None, period: Period | None = None, every: int = 1
) -> Cases:
    notes: list[str] = []
    first = next(iter(systems.values()))
    verified = [_verified(name, system, truth) for name, system in systems.items()]
    clock = clock_of(truth, list(verified[0].values()), first.step)
    for name, system in systems.items():
        if (system.step or clock.spacing) != clock.step:
            raise UserError(f"{name} steps by {system.step or clock.spacing}, but the first system by {clock.step}.")
        if steps and steps > max(system.leads):
            raise UserError(f"The forecast of {spoken(name)} has {max(system.leads)} steps, not {steps}.")
    offered = [[lead for lead in system.leads if lead <= (steps or lead)] for system in systems.values()]
    leads = sorted(set(offered[0]).intersection(*offered))
    if not leads:
        raise UserError("There is no lead that every forecast has, within the steps asked for.")
    starts = _shared_starts(systems, clock, leads[-1], period, notes)[::every]
    if not (clock.timeline.find(starts[:, None] + clock.stride * np.array(leads), clock.unit) >= 0).any():
        raise UserError(f"{truth.name} has {clock.timeline}, which holds none of the forecast's valid times.")
    return Cases(systems, truth, _shared_grid(systems, truth, notes), clock, starts, leads, notes)


def true_field(truth: Archive, variable: Variable) -> Field | None:
    return find_field(truth, variable.name, variable.attrs, bool(variable.levels))


def _verified(name: str, system: Contender, truth: Archive) -> dict[str, Variable]:
    """The system's variables that the truth has, by the truth's names for them."""
    found = {}
    for variable in system.variables:
        if field := true_field(truth, variable):
            ours, theirs = variable.attrs.get("units"), field.attrs.get("units")
            if units_differ(ours, theirs):
                raise UserError(
                    f'"{field.name}" is in {theirs} in {field.origin}, but {spoken(name)} forecasts it in {ours}.\n'
                    "Convert it with the source's `scale` and `offset`, or correct its units attribute."
                )
            if field.name not in found or field.name == variable.name:
                found[field.name] = variable
    if not found:
        wanted = system.variables[0].name
        raise UserError(
            f'{truth.name} has none of the variables of {spoken(name)}, such as "{wanted}" '
            f"{'with' if system.variables[0].levels else 'without'} levels. "
            f"Nearest: {nearest_names(wanted, truth.fields)}.\n"
            "If it is there under another name, `rename` it in the source."
        )
    return found


def _shared_starts(
    systems: Mapping[str, Contender], clock: Clock, steps: int, period: Period | None, notes: list[str]
) -> Starts:
    offered = {name: system.starts(clock, steps) for name, system in systems.items()}
    starts = reduce(np.intersect1d, offered.values())
    if not len(starts):
        spans = "; ".join(f"{name} has {clock.stamps(own)}" for name, own in list(offered.items())[:3])
        raise UserError(
            f"No start is common to all the systems: {spans}.\n"
            "If the files are parts of one forecast, give their folder or a quoted pattern."
        )
    if fewer := [f"{name} has {len(own):,}" for name, own in offered.items() if len(own) > len(starts)]:
        notes.append(f"Only the starts common to all systems are scored: {len(starts):,}, while {', '.join(fewer)}.")
    if period and not (inside := clock.stamps(starts).within(*period)).any():
        raise UserError(f"No start lies in {'/'.join(period)}; the starts run from {clock.stamps(starts)}.")
    return starts[inside] if period else starts


def _shared_grid(systems: Mapping[str, Contender], truth: Archive, notes: list[str]) -> Grid:
    """The smallest of their grids, which all the others must contain."""
    grids = [*((spoken(name), system.grid) for name, system in systems.items()), (truth.name, truth.grid)]
    owner, smallest = min(grids, key=lambda pair: np.prod(pair[1].shape))
    for name, grid in grids:
        if smallest.find_in(grid.lat, grid.lon) is None:
            raise UserError(
                f"The grid of {owner} has {smallest},\nbut that of {name} has {grid}.\n"
                "Forecasts need one grid. To bring the data to it, set `regrid` for the source."
            )
    if any(system.grid.shape != smallest.shape for system in systems.values()):
        notes.append(f"Only the part of the grid that {owner} covers is scored.")
    return smallest


def shared_variables(cases: Cases) -> list[dict[str, Variable]]:
    """For each variable that all have: how each system knows it, cut to the levels that all have."""
    verified = {name: _verified(name, system, cases.truth) for name, system in cases.systems.items()}
    shared, absent = [], {v.name for system in cases.systems.values() for v in system.variables}
    for key, first in next(iter(verified.values())).items():
        own = {name: found[key] for name, found in verified.items() if key in found}
        field, kept = true_field(cases.truth, first), np.ones(len(first.levels), bool)
        assert field
        for levels in (field.levels, *(variable.vertical for variable in own.values())) if first.levels else ():
            kept &= levels is not None and levels.find(first.levels) >= 0
        if len(own) < len(verified) or (first.levels and not kept.any()):
            continue
        if (most := max(len(variable.levels) for variable in own.values())) > kept.sum():
            cases.notes.append(f'"{first.name}" is scored at {kept.sum()} of {most} levels: those that all files have.')
        common = tuple(np.array(first.levels)[kept].tolist())
        shared.append({name: variable.replace(levels=common, role="state") for name, variable in own.items()})
        absent -= {variable.name for variable in own.values()}
    if not shared:
        raise UserError(f"There is no variable, at any level, that every forecast and {cases.truth.name} have.")
    if absent:
        cases.notes.append(f"Not scored, because the data or a system lacks them: {', '.join(sorted(absent))}.")
    return shared


def true_record(cases: Cases, variables: tuple[Variable, ...]) -> Record:
    """The truth says which cells are wet. A forecast cannot shrink them by leaving some out."""
    clock, grid = cases.clock, cases.grid
    boundary = max(system.boundary * (system.grid.shape == grid.shape) for system in cases.systems.values())
    channels = Channels(variables=variables, history=1, step=str(clock.step), boundary=boundary)
    valid = np.intersect1d(cases.valid_ticks, clock.ticks)
    return Record(cases.truth, channels, find_domain(cases.truth, channels, clock, valid, grid))
