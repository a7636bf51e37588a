"""The parts of a training job, taken apart so that a test can lay them on any devices."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np

from graphcast_ocean.model.assembly import architecture_of, forecaster_of
from graphcast_ocean.parallel.hardware import simulated_devices
from graphcast_ocean.parallel.layout import Layout
from graphcast_ocean.parallel.policy import Policy
from graphcast_ocean.training.objective import Objective, Portion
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
