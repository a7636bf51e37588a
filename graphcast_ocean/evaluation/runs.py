"""Scores a run by forecasting from every start of a period that it has not seen."""

import numpy as np

from graphcast_ocean.console import log
from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.split import Period, SplitSettings, ticks_in, window_starts
from graphcast_ocean.data.timeline import Ticks
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.climate import fit_climatology
from graphcast_ocean.evaluation.verification import Verification, verify
from graphcast_ocean.model.model import Model
from graphcast_ocean.training.experiment import Experiment


def verify_run(
    model: Model, data: Data | None, steps: int, period: str | Period | None, every: int, parent: Data | None
) -> Verification:
    """`period` is "train", "validation", "test", or a first and last time."""
    stored = model.run.manifest.training.get("resolved")
    experiment = Experiment.parse(stored) if stored else None
    split = experiment.split if experiment else SplitSettings()
    if data is None:
        if experiment is None:
            raise UserError(f"{model.folder} was imported and names no data. Give --data.")
        data, period = experiment.data, period or "test"
    sampler = model.sampler(data, parent)
    record = sampler.record
    ticks = _ticks_to_score(record, split, period)
    starts, skipped = window_starts(record, ticks, steps, history_inside=False)
    if not len(starts):
        found = f"its frames run from {record.clock.stamps(ticks)}" if len(ticks) else "it has no frame"
        raise UserError(
            f"No forecast of {steps} steps fits the period to be scored: {found}.\n"
            "Ask for fewer steps, or another --period."
        )
    if skipped:
        log.warning(f"Skipped {skipped:,} starts whose windows span a gap in time.")
    starts, statistics = starts[::every], model.run.statistics
    climate = statistics if statistics.years else fit_climatology(record, starts, split.train)
    verification = verify(model.rollout(sampler, starts, steps), record, starts, climate)
    for name in ("train", "validation"):
        if name in split.periods() and np.isin(starts, ticks_in(record.clock, split.periods()[name])).any():
            verification.notes.append(f"Some starts lie in split.{name}, so this is not a test on unseen data.")
    return verification


def _ticks_to_score(record: Record, split: SplitSettings, period: str | Period | None) -> Ticks:
    clock, periods = record.clock, split.periods()
    if isinstance(period, str):
        if period not in periods:
            raise UserError(
                f'The run has no "{period}" period (it has {", ".join(periods) or "none"}). Give --period FIRST/LAST.'
            )
        period = periods[period]
    if period:
        return ticks_in(clock, period)
    # Other data than the run's own: what follows the start of the test period, else whatever was not trained on.
    unseen = clock.ticks
    for name in periods.keys() - {"test"}:
        unseen = np.setdiff1d(unseen, ticks_in(clock, periods[name]))
    later = np.intersect1d(unseen, ticks_in(clock, (periods["test"][0], "9998"))) if "test" in periods else unseen
    return later if len(later) else unseen
