"""Compares every system's stream of forecasts, and the baselines, with the truth in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from graphcast_ocean.console import log
from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.cycle import RELIABLE_YEARS
from graphcast_ocean.data.sources import Region
from graphcast_ocean.data.split import ticks_in
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.baselines import Baselines, Frames
from graphcast_ocean.evaluation.bootstrap import FEWEST_STARTS
from graphcast_ocean.evaluation.cases import Cases, shared_variables, spoken, true_record
from graphcast_ocean.evaluation.contender import Block
from graphcast_ocean.evaluation.ensembles import ensemble_mean
from graphcast_ocean.evaluation.examples import Examples, surface_level
from graphcast_ocean.evaluation.extremes import DEFAULT_TAIL
from graphcast_ocean.evaluation.regions import region_masks
from graphcast_ocean.evaluation.runs import RunForecast
from graphcast_ocean.evaluation.scores import ScoreSums
from graphcast_ocean.evaluation.spectra import TRUTH, SpectrumSums
from graphcast_ocean.evaluation.thresholds import local_thresholds
from graphcast_ocean.evaluation.truth import Recent

if TYPE_CHECKING:
    from graphcast_ocean.evaluation.oceanbench.diagnostics import Diagnostics


class VariableSums:
    """All that is gathered about one variable."""

    def __init__(
        self,
        known_as: Mapping[str, Variable],
        cases: Cases,
        baselines: Baselines,
        regions: list[str],
        area: Float[np.ndarray, "point region"],
        pictures: bool,
        quantiles: bool,
        thresholds: Float[np.ndarray, "2 channel point"] | None,
    ) -> None:
        record, variable = baselines.record, next(iter(known_as.values()))
        self.variable, self.known_as, self.cases, self.baselines = variable, known_as, cases, baselines
        span, members = record.channels.span([variable]), {name: cases.systems[name].members for name in known_as}
        wet = record.domain.scored_mask(record.channels)[span][: variable.level_count]
        # An angle has no order, and so no extremes.
        quantiles, limits = (
            quantiles and not variable.angle,
            None if variable.angle or thresholds is None else thresholds[:, span],
        )
        self.level, self.points = surface_level(variable), record.domain.points
        self.scores = ScoreSums(
            variable, members, cases.leads, len(cases.starts), wet, regions, area, quantiles, limits
        )
        self.spectra = SpectrumSums(self.points, wet[self.level] & (not variable.angle))
        self.examples = Examples(self.points, wet[self.level], cases.leads if pictures else ())
        self._truth = Recent(
            lambda ticks: variable.physical(record.read([variable], ticks, fill=False)),
            cases.valid_ticks,
            record.frame_bytes([variable]),
        )
        self._initial: tuple[Frames | None, Frames | None] = None, None

    def add(
        self, own: slice, lead: int, known: Int[np.ndarray, "known"], blocks: Mapping[str, Sequence[Block]]
    ) -> None:
        """`known` are the starts of the block whose truth the data has at this lead."""
        variable, starts = self.variable, self.cases.starts[own]
        if lead == self.cases.leads[0]:
            self._initial = self.baselines.initial(variable, starts)
        numbers = own.start + np.arange(len(starts))
        members = {name: [self.points.pack(block(self.known_as[name])) for block in blocks[name]] for name in blocks}
        forecasts = {name: ensemble_mean(variable, values) for name, values in members.items()}
        if self._initial[0] is not None and not variable.angle:
            self.scores.add_drift(lead, numbers, forecasts, self._initial[0])
        if own.start == 0:
            self.examples.add(lead, {name: values[0, self.level] for name, values in forecasts.items()})
        if not len(known):
            return
        chosen = slice(None) if len(known) == len(starts) else known
        ticks = starts[chosen] + lead * self.cases.clock.stride
        truth, forecasts = np.stack(self._truth(ticks)), {name: values[chosen] for name, values in forecasts.items()}
        state, anomaly = (None if frames is None else frames[chosen] for frames in self._initial)
        baselines = self.baselines.forecasts(variable, state, anomaly, ticks, lead)
        ensembles = {name: [one[chosen] for one in values] for name, values in members.items() if len(values) > 1}
        self.scores.add(lead, numbers[chosen], forecasts | baselines, ensembles, truth)
        if lead in self.examples.leads:
            # An ensemble's mean is smooth by design. Whether the model blurs shows in a member.
            fields = forecasts | {name: values[0] for name, values in ensembles.items()} | {TRUTH: truth}
            self.spectra.add(lead, {name: values[:, self.level] for name, values in fields.items()})
        if numbers[chosen][0] == 0:
            self.examples.add(lead, {TRUTH: truth[0, self.level]})


@dataclass(frozen=True, eq=False)
class Verification:
    cases: Cases
    variables: list[VariableSums]
    climate_is_reliable: bool
    diagnostics: "Diagnostics | None"
    tail: float

    @cached_property
    def scores(self) -> pd.DataFrame:
        return pd.concat([sums.scores.table() for sums in self.variables], ignore_index=True)

    @cached_property
    def spectra(self) -> pd.DataFrame:
        tables = [
            sums.spectra.table(sums.variable.name, (sums.variable.levels or [np.nan])[sums.level])
            for sums in self.variables
        ]
        return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def verify(
    cases: Cases,
    regions: dict[str, Region],
    diagnostics: "Diagnostics | None" = None,
    pictures: bool = True,
    tail: float = DEFAULT_TAIL,
) -> Verification:
    """Frames whose truth the data lacks are left out, for the forecasts and the baselines alike.

    `pictures` are the spectra and maps, which only a report needs. A `tail` of zero leaves out the extremes.
    """
    if not 0 <= tail < 0.5:
        raise UserError(
            f"The tail is a share of the time below one half, such as 0.1, or 0 for no extremes; not {tail}."
        )
    shared, first = shared_variables(cases), next(iter(cases.systems.values()))
    variables = tuple(next(iter(known_as.values())) for known_as in shared)
    record = true_record(cases, variables)
    points = record.domain.points
    masks = region_masks(points, regions)
    area = (np.stack(list(masks.values()), axis=1) * points.area[:, None]).astype(np.float32)
    own_climatology = first.climatology(variables, points) if isinstance(first, RunForecast) else None
    baselines = Baselines(record, cases.starts, cases.leads, first.split.train, own_climatology)
    thresholds = local_thresholds(baselines, tail)
    if tail and thresholds is None and baselines.climatology:
        cases.notes.append(
            f"The data has {len(baselines.past)} earlier frames, too few for thresholds at a tail of {tail:g}, "
            "so there is no RMSE in the tails and no hit rate."
        )
    sums = [
        VariableSums(known_as, cases, baselines, list(masks), area, pictures, tail > 0, thresholds)
        for known_as in shared
    ]
    left_out = 0
    for own, lead, blocks in cases.blocks():
        has_truth = record.has(variables, cases.starts[own] + lead * cases.clock.stride)
        left_out += int((~has_truth).sum())
        for variable_sums in sums:
            variable_sums.add(own, lead, np.flatnonzero(has_truth), blocks)
        if diagnostics:
            diagnostics.add(own, lead, blocks)
    reliable = baselines.climatology is not None and baselines.climatology.years >= RELIABLE_YEARS
    verification = Verification(cases, sums, reliable, diagnostics, tail)
    cases.notes[:0] = _missing_notes(verification.scores, sums[0].scores.regions[0])
    cases.notes.extend([*_data_notes(cases, left_out), *_baseline_notes(baselines)])
    for note in cases.notes:
        log.warning(note)
    return verification


def _missing_notes(scores: pd.DataFrame, whole: str) -> list[str]:
    holes = scores[(scores.metric == "missing_fraction") & (scores.region == whole) & (scores.value > 0)]
    notes = []
    for system, rows in holes.groupby("system", sort=False):
        worst = rows.loc[rows.groupby("variable", sort=False).value.idxmax()]
        listed = ", ".join(
            f'"{row.variable}" (up to {100 * row.value:.3g}%, at lead {row.lead})' for row in worst.itertuples()
        )
        notes.append(
            f"The forecast of {spoken(str(system))} has no value over part of the wet area: {listed}. "
            "Those cells are scored for no system; missing_fraction gives their share."
        )
    return notes


def _data_notes(cases: Cases, left_out: int) -> list[str]:
    notes = []
    if cases.truth.attrs.get("simulated"):
        notes.append("The data is simulated. These scores say nothing about the real ocean.")
    if left_out:
        total = len(cases.starts) * len(cases.leads)
        notes.append(f"{left_out:,} of {total:,} forecast frames have no truth in the data, and are not scored.")
    for name, system in cases.systems.items():
        for part, period in system.split.periods().items():
            if part != "test" and np.isin(cases.starts, ticks_in(cases.clock, period)).any():
                notes.append(
                    f"Some starts lie in split.{part} of {spoken(name)}, so this is not a test on unseen data."
                )
    if len(cases.starts) < FEWEST_STARTS:
        notes.append(f"With fewer than {FEWEST_STARTS} starts there are no intervals: any difference may be chance.")
    return notes


def _baseline_notes(baselines: Baselines) -> list[str]:
    notes, climatology = [], baselines.climatology
    if climatology is None:
        notes.append(
            "The data has no earlier frames to fit a climatology to, so there is no ACC, no climatological baseline "
            "and no score of anomalies."
        )
    elif climatology.years < RELIABLE_YEARS:
        notes.append(
            f"Climatology and all that is measured from it, such as ACC and extremes, are unreliable: they rest on "
            f"{climatology.years:.2g} years of data, and need three."
        )
    if not baselines.persists:
        notes.append("The data lacks some of the starts, so persistence and drift are not scored.")
    elif climatology and not baselines.damping:
        notes.append("The data has too few earlier frames to fit damped anomaly persistence at these leads.")
    return notes
