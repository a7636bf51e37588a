"""The parts of a training job, taken apart so that a test can lay them on any devices."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np

from graphcast_ocean.data.samples import Sampler
from graphcast_ocean.model.assembly import architecture_of, forecaster_of
from graphcast_ocean.parallel.hardware import Hardware, simulated_devices
from graphcast_ocean.parallel.layout import Layout
from graphcast_ocean.parallel.policy import Policy
from graphcast_ocean.training.objective import Objective, Portion
from graphcast_ocean.training.origins import Foreign, new_run
from graphcast_ocean.training.settings import TrainingSettings
from graphcast_ocean.training.steps import Total, add_gradient, portion_loss


@cache
def eight_devices():
    return simulated_devices(8)


def layout_of(rows=1, partitions=1):
    return Layout.of(eight_devices()[: rows * partitions] if rows * partitions > 1 else jax.devices(), partitions)


def objective_of(run, domain, layout, training=None, loss=None, **policy):
    forecaster = forecaster_of(run, domain, replace(Policy("recompute", "float32", 500), **policy), layout)
    return Objective.create(forecaster, run, domain, training or TrainingSettings(), loss).placed()


def portion_of(batch, truth_share=0.0, meta=None):
    count = len(batch.targets)
    seeds = np.arange(2 * count, dtype=np.uint32).reshape(count, 2)
    return Portion(batch, np.full(count, 1 / count, "f4"), seeds, np.full(count, truth_share, "f4"), meta)


def step_arguments(run, weights, objective, batch):
    layout = objective.forecaster.layout
    portion = batch if isinstance(batch, Portion) else portion_of(batch)
    portion = layout.place(portion, portion.specs())
    return architecture_of(run), layout.place(weights, layout.weight_specs(weights)), objective, portion


def mean_loss(run, weights, objective, batch):
    return float(portion_loss(*step_arguments(run, weights, objective, batch)))


def empty_total(weights, layout):
    nothing = Total(np.zeros((), np.float32), jax.tree.map(np.zeros_like, weights))
    return layout.place(nothing, layout.weight_specs(nothing))


def loss_and_gradient(run, weights, objective, batch):
    total = empty_total(weights, objective.forecaster.layout)
    return jax.device_get(add_gradient(*step_arguments(run, weights, objective, batch), total))


class Setup:
    """A run with its statistics that was never trained, and its first samples."""

    def __init__(self, experiment, network=None, loss=None):
        requested, foreign = Foreign(network, loss).named_in(experiment)
        run, self.problem = new_run(requested, Hardware.here(), foreign)
        self.run, self.training = replace(run, statistics=self.problem.statistics()), self.problem.experiment.training
        self.sampler, self.loss = Sampler(self.problem.record, run.cycle), foreign.loss

    def objective(self, layout=None, **policy):
        return objective_of(self.run, self.run.domain, layout or layout_of(), self.training, self.loss, **policy)

    def batch(self, rollout=1, samples=slice(1)):
        return self.sampler.batch(self.problem.starts("train", rollout)[0][samples], rollout)

    def random_weights(self, spread=0.2):
        random, shapes = np.random.default_rng(0), architecture_of(self.run).shapes()
        return {name: random.normal(name.endswith(".scale"), spread, s).astype("f4") for name, s in shapes.items()}
