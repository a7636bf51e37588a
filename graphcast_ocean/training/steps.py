"""The compiled parts of training. One device is the 1 × 1 layout of the same code."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from graphcast_ocean.networks.architecture import Architecture, Weights
from graphcast_ocean.networks.interface import Network
from graphcast_ocean.parallel.collectives import Shard
from graphcast_ocean.parallel.layout import EVERYWHERE, WHOLE, Layout
from graphcast_ocean.training.objective import Objective, Portion
from graphcast_ocean.training.optimiser import Optimiser, OptimiserState


class TrainingState(NamedTuple):
    weights: Weights
    optimiser: OptimiserState
    reweighting: Any = None

    @property
    def kept_weights(self) -> Weights:
        """Those that are validated, and that forecast."""
        return self.weights | (self.optimiser.average or {})


class Total(NamedTuple):
    """Over the portions of a batch so far."""

    loss: Float[Array, ""]
    gradient: Weights

    @classmethod
    def nothing(cls, weights: Weights) -> Self:
        return cls(jnp.zeros((), jnp.float32), jax.tree.map(jnp.zeros_like, weights))


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    weights_are_finite: Bool[Array, ""]
    requests: Bool[Array, "request"]
    """Whether any process made each."""


@dataclass(frozen=True)
class Sharded:
    """A network as one device holds it."""

    architecture: Architecture
    layout: Layout
    axes: dict[str, tuple[str, ...]]
    """Over which each weight is split."""

    @classmethod
    def of(cls, architecture: Architecture, layout: Layout) -> Self:
        return cls(architecture, layout, {name: layout.weight_axes(s) for name, s in architecture.shapes().items()})

    def network(self, weights: Weights) -> Network:
        return self.architecture.network({n: Shard(w, self.axes[n]) if self.axes[n] else w for n, w in weights.items()})

    def own_loss(self, weights: Weights, objective: Objective, portion: Portion) -> Float[Array, ""]:
        """The sum of this over all devices is the portion's share of the batch's loss."""
        return (objective.sample_losses(self.network(weights), portion) * portion.shares).sum()

    def summed(self, value: Array, but: tuple[str, ...] = ()) -> Array:
        axes = tuple(axis for axis in EVERYWHERE if axis not in but and self.layout.mesh.shape[axis] > 1)
        return jax.lax.psum(value, axes) if axes else value

    def summed_gradient(self, gradient: Weights) -> Weights:
        """Gathering a weight has summed its gradient over the axes that split it; the others are left."""
        return {name: self.summed(part, self.axes[name]) for name, part in gradient.items()}


@partial(jax.jit, static_argnums=0, donate_argnums=4)
def add_gradient(
    architecture: Architecture, weights: Weights, objective: Objective, portion: Portion, total: Total
) -> Total:
    layout = objective.forecaster.layout
    sharded, specs = Sharded.of(architecture, layout), layout.weight_specs(weights)

    def on_device(weights: Weights, objective: Objective, portion: Portion, total: Total) -> Total:
        loss, gradient = jax.value_and_grad(sharded.own_loss)(weights, objective, portion)
        return jax.tree.map(jnp.add, total, Total(sharded.summed(loss), sharded.summed_gradient(gradient)))

    totals: Any = WHOLE, specs
    in_specs = specs, objective.specs(), portion.specs(), Total(*totals)
    return layout.on_each_device(on_device, in_specs, Total(*totals))(weights, objective, portion, total)


@partial(jax.jit, static_argnums=0)
def portion_loss(
    architecture: Architecture, weights: Weights, objective: Objective, portion: Portion
) -> Float[Array, ""]:
    layout = objective.forecaster.layout
    sharded, in_specs = (
        Sharded.of(architecture, layout),
        (layout.weight_specs(weights), objective.specs(), portion.specs()),
    )
    step = layout.on_each_device(lambda *own: sharded.summed(sharded.own_loss(*own)), in_specs, WHOLE)
    return step(weights, objective, portion)


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=(2, 3))
def apply_gradient(
    optimiser: Optimiser,
    layout: Layout,
    state: TrainingState,
    total: Total,
    rate: float,
    requests: Bool[Array, "device request"],
) -> tuple[TrainingState, Total, Outcome]:
    """Also returns an empty total for the next batch. Requests ride along, so that agreeing costs no round trip."""
    weights, moments = optimiser.step(state.weights, state.optimiser, total.gradient, rate)
    finite = jnp.stack([jnp.isfinite(weight).all() for weight in weights.values()]).all()
    outcome = Outcome(total.loss, optax.tree.norm(total.gradient), finite, requests.any(axis=0))
    state, total = layout.split((state._replace(weights=weights, optimiser=moments), Total.nothing(weights)))
    return state, total, jax.lax.with_sharding_constraint(outcome, layout.shardings(WHOLE))
