"""Turns `training.minutes` into steps, so that the run itself stays reproducible."""

import time

import jax
import numpy as np

from graphcast_ocean.parallel.cluster import on_leader
from graphcast_ocean.training.settings import Stage
from graphcast_ocean.training.sizing import Cost, Sizer

_TIMED_SECONDS = 1.0


def steps_within(minutes: float, stages: tuple[Stage, ...], sizer: Sizer, cost: Cost) -> int:
    """With the stages in their given proportions. Reading data is taken to keep up."""
    seconds = [seconds_per_step(stage, sizer, cost) for stage in stages]
    mean = float(np.average(seconds, weights=[stage.steps for stage in stages]))
    return on_leader(lambda: max(len(stages), int(60 * minutes / mean)))


def seconds_per_step(stage: Stage, sizer: Sizer, cost: Cost) -> float:
    layout = cost.arrangement.layout
    learner = sizer.learner(sizer.run, cost.geometry, layout).placed()
    weights = learner.architecture.initial_weights(0)
    state, total = learner.begin(layout.place(weights, layout.weight_specs(weights)))
    shapes = sizer.portion(cost.arrangement.portion_size, stage.rollout)
    blank = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), shapes)

    def timed(steps: int) -> float:
        nonlocal state, total
        began = time.perf_counter()
        for _ in range(steps):
            for _ in range(cost.arrangement.portions):
                state, total = learner.take(stage, state, total, layout.place(blank, blank.specs()), 0.0)
            state, total, outcome = learner.update(state, total, 0.0)
            jax.block_until_ready(outcome)
        return (time.perf_counter() - began) / steps

    timed(1)
    once = timed(1)
    return timed(on_leader(lambda: max(1, round(_TIMED_SECONDS / once))))
