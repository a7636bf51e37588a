"""A climatology for forecasts that bring none of their own."""

import numpy as np

from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.split import ticks_in
from graphcast_ocean.data.statistics import Statistics, cached_statistics
from graphcast_ocean.data.task import TaskSettings

_FEWEST_FRAMES, _MOST_FRAMES = 10, 4000


def fit_climatology(record: Record, starts: Starts, training_period: tuple[str, str] | None) -> Statistics | None:
    """From the model's training period if the data has it, else from before the first start."""
    predicted = record.channels.predicted
    before = record.clock.ticks[record.clock.ticks < starts.min()]
    for ticks in (ticks_in(record.clock, training_period) if training_period else before, before):
        if len(ticks := ticks[record.has(predicted, ticks)]) >= _FEWEST_FRAMES:
            own = Record(record.archive, record.channels.replace(variables=predicted), record.domain)
            task = TaskSettings(normalisation="level", statistics_samples=_MOST_FRAMES)
            return cached_statistics(own, np.asarray(ticks), task)
    return None
