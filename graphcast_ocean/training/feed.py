"""Brings this host's samples to its devices, a portion of a batch at a time."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from graphcast_ocean.data.loader import Loader, OwnPortions, ShuffledStarts
from graphcast_ocean.data.samples import Batch, Starts
from graphcast_ocean.parallel.layout import Layout
from graphcast_ocean.training.optimiser import learning_rate
from graphcast_ocean.training.schedule import Schedule
from graphcast_ocean.training.steps import PORTION_SPECS, Portion


class Delivery(NamedTuple):
    portion: Portion
    ends_batch: bool
    rate: float
    rollout: int


@dataclass(frozen=True, eq=False)
class Feed:
    """The samples of a step follow from the seed and the step alone, whatever the layout."""

    loader: Loader
    schedule: Schedule
    layout: Layout
    size: int
    """The samples of a portion, over all devices."""
    training_starts: list[Starts]
    """For each stage."""
    validation_starts: Starts

    def training(self, done: int) -> Generator[Delivery, None, None]:
        schedule = self.schedule
        count = -(-schedule.batch // self.size)
        for number, (stage, starts) in enumerate(zip(schedule.stages, self.training_starts, strict=True)):
            order = ShuffledStarts(starts, schedule.batch, stage.steps, (schedule.seed * 1009 + number) % 2**32)
            portions = OwnPortions(order, count, self.size, self.layout.own_samples(self.size))
            shares = portions.shares(schedule.batch)
            for index, batch in enumerate(self.loader.batches(portions, stage.rollout, done * count), done * count):
                step, part = divmod(index, count)
                rate = learning_rate(schedule.stages, schedule.learning_rate, schedule.warmup, number, step)
                yield Delivery(self._placed(batch, shares[part]), part == count - 1, rate, stage.rollout)
            done = max(0, done - stage.steps)

    def validation(self) -> Iterator[Portion]:
        """Every sample counts once."""
        starts = self.validation_starts
        portions = OwnPortions([starts], -(-len(starts) // self.size), self.size, self.layout.own_samples(self.size))
        for index, shares in enumerate(portions.shares(len(starts))):
            yield self._placed(self.loader.sampler.batch(portions[index], self.schedule.longest_rollout), shares)

    def _placed(self, batch: Batch, shares: Float[np.ndarray, "own"]) -> Portion:
        return self.layout.place(Portion(batch, shares), PORTION_SPECS, own_samples=True)
