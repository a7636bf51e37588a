"""Brings this host's samples to its devices, a portion of a batch at a time."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from graphcast_ocean.data.loader import Loader, OwnPortions, ShuffledStarts, SideBySide
from graphcast_ocean.data.samples import Batch, Starts
from graphcast_ocean.parallel.layout import Layout
from graphcast_ocean.training.objective import Portion
from graphcast_ocean.training.schedule import Schedule, truth_share
from graphcast_ocean.training.settings import Stage

# Sets the order of the meta samples, and the noise of validation, apart from those of every stage and seed.
_APART = 2**31


class Delivery(NamedTuple):
    portion: Portion
    ends_batch: bool
    rate: float
    stage: Stage


@dataclass(frozen=True, eq=False)
class Feed:
    """The samples of a step and their noise follow from the seed and the step alone, whatever the layout."""

    loader: Loader
    schedule: Schedule
    layout: Layout
    size: int
    """The samples of a portion, over all devices."""
    training_starts: list[Starts]
    """For each stage."""
    validation_starts: Starts
    with_meta: bool = False
    """Whether each portion brings as many other samples of the training period."""

    def training(self, done: int) -> Generator[Delivery, None, None]:
        schedule, own = self.schedule, self.layout.own_samples(self.size)
        count = -(-schedule.batch // self.size)
        for number, (stage, starts) in enumerate(zip(schedule.stages, self.training_starts, strict=True)):
            seed = (schedule.seed * 1009 + number) % 2**32
            orders = [ShuffledStarts(starts, schedule.batch, stage.steps, seed ^ apart) for apart in (0, _APART)]
            portions, meta = (OwnPortions(order, count, self.size, own) for order in orders)
            batches = self.loader.batches(
                SideBySide(portions, meta) if self.with_meta else portions, stage.rollout, done * count
            )
            shares = portions.shares(schedule.batch)
            for index, batch in enumerate(batches, done * count):
                step, part = divmod(index, count)
                first = step * schedule.batch + part * self.size
                portion = self._placed(batch, shares[part], seed, first, truth_share(stage, step))
                yield Delivery(portion, part == count - 1, schedule.rate(number, step), stage)
            done = max(0, done - stage.steps)

    def validation(self) -> Iterator[Portion]:
        """Every sample counts once, and has the same noise each time."""
        starts = self.validation_starts
        portions = OwnPortions([starts], -(-len(starts) // self.size), self.size, self.layout.own_samples(self.size))
        for index, shares in enumerate(portions.shares(len(starts))):
            batch = self.loader.sampler.batch(portions[index], self.schedule.longest_rollout)
            yield self._placed(batch, shares, _APART, index * self.size)

    def _placed(
        self, batch: Batch, shares: Float[np.ndarray, "own"], seed: int, first: int, truth: float = 0
    ) -> Portion:
        own, meta = len(shares), None
        if len(batch.targets) > own:
            batch, meta = jax.tree.map(lambda array: array[:own], batch), jax.tree.map(lambda array: array[own:], batch)
        numbers = first + np.arange(self.size)[self.layout.own_samples(self.size)]
        seeds = np.stack([np.full(own, seed), numbers], axis=-1).astype(np.uint32)
        portion = Portion(batch, shares, seeds, np.full(own, truth, np.float32), meta)
        return self.layout.place(portion, portion.specs(), own_samples=True)
