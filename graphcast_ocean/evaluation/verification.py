"""Compares a stream of forecast frames, and the baselines, with the truth."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from graphcast_ocean.console import log
from graphcast_ocean.data.channels import Variable, with_spans
from graphcast_ocean.data.cycle import RELIABLE_YEARS
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.scores import ScoreSums
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.model.rollout import Frames

MODEL = "model"
CLIMATOLOGICAL = ("climatology", "anomaly_persistence")


class Example(NamedTuple):
    """The level nearest the surface, at the last lead that has truth, from the first start."""

    lead: int
    time: str
    truth: Float[np.ndarray, "lat lon"]
    forecast: Float[np.ndarray, "lat lon"]


@dataclass(frozen=True, eq=False)
class Verification:
    scores: pd.DataFrame
    variables: tuple[Variable, ...]
    grid: Grid
    step: str
    starts: list[str]
    examples: dict[str, Example]
    notes: list[str]
    """What a reader must know before trusting the scores."""
    climate_is_reliable: bool

    @property
    def scored_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if (self.scores.variable == variable.name).any()]


def surface_level(variable: Variable) -> int:
    return variable.level_count - 1 if variable.level_kind == "pressure" else 0


def verify(frames: Iterable[Frames], record: Record, starts: Starts, climate: Statistics | None) -> Verification:
    """Frames whose truth the record lacks are left out, for the model and the baselines alike."""
    variables, clock, points = record.channels.predicted, record.clock, record.domain.points
    area = record.domain.scored_mask(record.channels) * points.area
    sums = ScoreSums(variables, "global" if points.grid.is_global else "domain")
    examples: dict[str, Example] = {}
    initial: dict[str, np.ndarray] = {}
    initial_of, total, left_out = slice(0), 0, 0
    # Persistence needs the truth at every start, or the baselines would be scored on other cases than the model.
    persisted = [v for v in variables if record.has([v], starts).all()]
    for own, lead, values in frames:
        if own != initial_of:
            initial_of = own
            initial = {v.name: record.read([v], starts[own]) for v in persisted}
        ticks = starts[own] + lead * clock.stride
        known = np.flatnonzero(record.has(variables, ticks))
        total, left_out = total + len(ticks), left_out + len(ticks) - len(known)
        for variable, span in with_spans(variables) if len(known) else ():
            normal, normal_at_start = (
                _climatology(climate, record, span, times[known]) for times in (ticks, starts[own])
            )
            systems = {MODEL: values[known, span]}
            if variable in persisted:
                systems["persistence"] = initial[variable.name][known]
            if normal is not None:
                systems["climatology"] = normal
                if variable in persisted:
                    systems["anomaly_persistence"] = systems["persistence"] - normal_at_start + normal
            truth = variable.physical(record.read([variable], ticks[known], fill=False))
            weights = area[span][: variable.level_count]
            reference = None if normal is None else variable.physical(normal)
            for system, forecast in systems.items():
                sums.add(system, variable, lead, variable.physical(forecast), truth, reference, weights)
            if own.start == 0 and known[0] == 0:
                level = surface_level(variable)
                maps = (
                    np.where(weights[level] > 0, field[0, level], np.nan)
                    for field in (truth, variable.physical(systems[MODEL]))
                )
                examples[variable.name] = Example(lead, clock.label(ticks[0]), *map(points.unpack, maps))
    if left_out == total:
        raise UserError(f"{record.archive.name} has {clock.timeline}, which holds none of the forecast's valid times.")
    notes = _notes(record, climate, left_out, total, len(persisted) < len(variables))
    for note in notes:
        log.warning(note)
    labels = [clock.label(start) for start in starts]
    reliable = climate is not None and climate.years >= RELIABLE_YEARS
    return Verification(sums.table(), variables, points.grid, str(clock.step), labels, examples, notes, reliable)


def _climatology(
    climate: Statistics | None, record: Record, span: slice, ticks: Int[np.ndarray, "start"]
) -> Float[np.ndarray, "start channel point"] | None:
    if climate is None:
        return None
    return (climate.cycle.basis(record.clock, ticks).astype(np.float32) @ climate.climatology[span]).swapaxes(0, 1)


def _notes(record: Record, climate: Statistics | None, left_out: int, total: int, lacks_starts: bool) -> list[str]:
    notes = []
    if record.archive.attrs.get("simulated"):
        notes.append("The data is simulated. These scores say nothing about the real ocean.")
    if climate is None:
        notes.append(
            "The data has no earlier frames to fit a climatology to, so there is no ACC and no climatological baseline."
        )
    elif climate.years < RELIABLE_YEARS:
        notes.append(
            f"Climatology, anomaly persistence and ACC are unreliable: they rest on {climate.years:.2g} years of data, "
            "and need three."
        )
    if left_out:
        notes.append(f"{left_out:,} of {total:,} forecast frames have no truth in the data, and are not scored.")
    if lacks_starts:
        notes.append("The data lacks some of the starts, so persistence is not scored.")
    return notes
