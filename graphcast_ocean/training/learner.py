"""The compiled steps of one job, behind two calls: take a portion, and end a batch."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import PartitionSpec

from graphcast_ocean.data.channels import size_of
from graphcast_ocean.model.assembly import architecture_of
from graphcast_ocean.model.run import Run
from graphcast_ocean.networks.architecture import Architecture, Weights
from graphcast_ocean.parallel.layout import EVERYWHERE, Layout
from graphcast_ocean.training.objective import Objective, Portion
from graphcast_ocean.training.optimiser import Optimiser, frozen_weights
from graphcast_ocean.training.reweighting import Reweighter, reweighted_gradient
from graphcast_ocean.training.settings import Stage, TrainingSettings
from graphcast_ocean.training.steps import Outcome, Total, TrainingState, add_gradient, apply_gradient


@dataclass(frozen=True, eq=False)
class Learner:
    architecture: Architecture
    optimiser: Optimiser
    objective: Objective
    reweighter: Reweighter | None
    seed: int

    @classmethod
    def of(cls, run: Run, objective: Objective, settings: TrainingSettings) -> Self:
        architecture = architecture_of(run)
        frozen = frozen_weights(settings.freeze, architecture.shapes())
        reweighter = Reweighter(settings.dwmse, size_of(run.channels.predicted)) if settings.loss == "dwmse" else None
        return cls(
            replace(architecture, frozen=frozen), Optimiser.of(settings, frozen), objective, reweighter, settings.seed
        )

    @property
    def layout(self) -> Layout:
        return self.objective.forecaster.layout

    def placed(self) -> Self:
        return replace(self, objective=self.objective.placed())

    def begin(self, weights: Weights) -> tuple[TrainingState, Total]:
        """From weights that are on the devices."""
        return _first_state(self.optimiser, self.layout, weights, self.reweighter, self.seed, self.objective.area.size)

    def take(
        self, stage: Stage, state: TrainingState, total: Total, portion: Portion, rate: float
    ) -> tuple[TrainingState, Total]:
        step, arguments = self._call(stage, state, total, portion, rate)
        if not self.reweighter:
            return state, step(*arguments)
        total, reweighting = step(*arguments)
        return state._replace(reweighting=reweighting), total

    def trace(self, stage: Stage, state: TrainingState, total: Total, portion: Portion) -> jax.stages.Traced:
        step, arguments = self._call(stage, state, total, portion, 1.0)
        return step.trace(*arguments)

    def _call(self, stage: Stage, state: TrainingState, total: Total, portion: Portion, rate: float) -> tuple[Any, Any]:
        arguments = self.architecture, state.weights, self.objective.for_stage(stage), portion, total
        if self.reweighter:
            return reweighted_gradient, (self.reweighter, *arguments, state.reweighting, rate)
        return add_gradient, arguments

    def update(
        self, state: TrainingState, total: Total, rate: float, requests: tuple[bool, bool] = (False, False)
    ) -> tuple[TrainingState, Total, Outcome]:
        placed = self.layout.place(np.tile(requests, (self.layout.mesh.size, 1)), PartitionSpec(EVERYWHERE))
        return apply_gradient(self.optimiser, self.layout, state, total, rate, placed)


@partial(jax.jit, static_argnums=(0, 1, 3, 5))
def _first_state(
    optimiser: Optimiser, layout: Layout, weights: Weights, reweighter: Reweighter | None, seed: int, points: int
) -> tuple[TrainingState, Total]:
    state = TrainingState(weights, optimiser.begin(weights), reweighter.begin(seed, points) if reweighter else None)
    return layout.split((state, Total.nothing(weights)))
