"""The compiled parts of training. One device is the 1 × 1 layout of the same code."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from graphcast_ocean.data.samples import Batch
from graphcast_ocean.model.forecaster import WINDOW_SPECS, driver_specs
from graphcast_ocean.networks.architecture import Architecture, Weights
from graphcast_ocean.parallel.collectives import Shard
from graphcast_ocean.parallel.layout import BY_SAMPLE, EVERYWHERE, WHOLE, Layout, by_point
from graphcast_ocean.training.objective import Objective


class TrainingState(NamedTuple):
    weights: Weights
    optimiser: Any


class Portion(NamedTuple):
    """The samples of a batch that the devices take at once."""

    batch: Batch
    shares: Float[Any, "batch"]
    """Of the mean over the whole batch."""


class Total(NamedTuple):
    """Over the portions of a batch so far."""

    loss: Float[Array, ""]
    gradient: Weights


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    weights_are_finite: Bool[Array, ""]
    requests: Bool[Array, "request"]
    """Whether any process made each."""


PORTION_SPECS = Portion(Batch(WINDOW_SPECS, driver_specs(1), by_point(4, samples=True)), BY_SAMPLE)


@partial(jax.jit, static_argnums=0, donate_argnums=4)
def add_gradient(
    architecture: Architecture, weights: Weights, objective: Objective, portion: Portion, total: Total
) -> Total:
    layout = objective.forecaster.layout
    axes, specs = _weight_axes(layout, weights), layout.weight_specs(weights)

    def on_device(weights: Weights, objective: Objective, portion: Portion, total: Total) -> Total:
        loss, gradient = jax.value_and_grad(_own_loss)(weights, architecture, axes, objective, portion)
        # Gathering a weight has summed its gradient over the axes that split it; the others are left.
        summed = {name: _summed(layout, part, axes[name]) for name, part in gradient.items()}
        return jax.tree.map(jnp.add, total, Total(_summed(layout, loss), summed))

    totals: Any = WHOLE, specs
    in_specs = specs, objective.specs(), PORTION_SPECS, Total(*totals)
    return layout.on_each_device(on_device, in_specs, Total(*totals))(weights, objective, portion, total)


@partial(jax.jit, static_argnums=0)
def portion_loss(
    architecture: Architecture, weights: Weights, objective: Objective, portion: Portion
) -> Float[Array, ""]:
    layout = objective.forecaster.layout
    axes = _weight_axes(layout, weights)

    def on_device(weights: Weights, objective: Objective, portion: Portion) -> Float[Array, ""]:
        return _summed(layout, _own_loss(weights, architecture, axes, objective, portion))

    in_specs = layout.weight_specs(weights), objective.specs(), PORTION_SPECS
    return layout.on_each_device(on_device, in_specs, WHOLE)(weights, objective, portion)


def _weight_axes(layout: Layout, weights: Weights) -> dict[str, tuple[str, ...]]:
    return {name: layout.weight_axes(weight.shape) for name, weight in weights.items()}


def _own_loss(
    weights: Weights,
    architecture: Architecture,
    axes: dict[str, tuple[str, ...]],
    objective: Objective,
    portion: Portion,
) -> Float[Array, ""]:
    """The sum of this over all devices is the portion's share of the batch's loss."""
    network = architecture.network({name: Shard(w, axes[name]) if axes[name] else w for name, w in weights.items()})
    return (objective.sample_losses(network, portion.batch) * portion.shares).sum()


def _summed(layout: Layout, value: Array, but: tuple[str, ...] = ()) -> Array:
    axes = tuple(axis for axis in EVERYWHERE if axis not in but and layout.mesh.shape[axis] > 1)
    return jax.lax.psum(value, axes) if axes else value


@partial(jax.jit, static_argnums=(0, 1))
def first_state(
    optimiser: optax.GradientTransformation, layout: Layout, weights: Weights
) -> tuple[TrainingState, Total]:
    return _split(layout, (TrainingState(weights, optimiser.init(weights)), _nothing(weights)))


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=(2, 3))
def apply_gradient(
    optimiser: optax.GradientTransformation,
    layout: Layout,
    state: TrainingState,
    total: Total,
    rate: float,
    requests: Bool[Array, "device request"],
) -> tuple[TrainingState, Total, Outcome]:
    """Also returns an empty total for the next batch. Requests ride along, so that agreeing costs no round trip."""
    direction, optimiser_state = optimiser.update(total.gradient, state.optimiser, state.weights)
    weights = jax.tree.map(lambda weight, change: weight + rate * change, state.weights, direction)
    finite = jnp.stack([jnp.isfinite(weight).all() for weight in weights.values()]).all()
    outcome = Outcome(total.loss, optax.tree.norm(total.gradient), finite, requests.any(axis=0))
    state, total = _split(layout, (TrainingState(weights, optimiser_state), _nothing(weights)))
    return state, total, jax.lax.with_sharding_constraint(outcome, layout.shardings(WHOLE))


def _nothing(weights: Weights) -> Total:
    return Total(jnp.zeros((), jnp.float32), jax.tree.map(jnp.zeros_like, weights))


def _split(layout: Layout, tree: Any) -> Any:
    return jax.lax.with_sharding_constraint(tree, layout.shardings(layout.weight_specs(tree)))
