"""DW-MSE: a second network learns which cells to weigh, so that a step lowers the error in the tails of other fields.

With θ′ = θ − α ∇ Σ λᵢ ℓᵢ(θ), the meta-gradient is ∂L_meta/∂λᵢ = −α ⟨∇L_meta(θ′), ∇ℓᵢ(θ)⟩. That is one directional
derivative of the whole loss map, and needs no Hessian.
"""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from graphcast_ocean.networks.architecture import Architecture, Weights
from graphcast_ocean.parallel.layout import WHOLE
from graphcast_ocean.training.losses import mse, tail_mse
from graphcast_ocean.training.objective import Objective, Portion
from graphcast_ocean.training.settings import ReweightingSettings
from graphcast_ocean.training.steps import Sharded, Total
from graphcast_ocean.training.weight_network import WeightNetwork

Maps = Float[Array, "step batch channel point"]
_WEIGHT_DECAY = 1e-5
# The meta-gradient is of the size of a learning rate, which Adam's usual ε would swamp in a fine-tuning.
_EPSILON = 1e-16
_MAP_DECAY = 0.99


class Reweighting(NamedTuple):
    weights: Weights
    optimiser: Any
    mean_map: Float[Array, "channel point"]
    """A moving average of the cells' weights, for the report."""


@dataclass(frozen=True)
class Reweighter:
    settings: ReweightingSettings
    channels: int

    @property
    def architecture(self) -> Architecture:
        arguments = json.dumps(self.settings.model_dump(include={"width", "branches", "mix"}))
        return Architecture(WeightNetwork, self.channels, self.channels, arguments)

    @property
    def optimiser(self) -> optax.GradientTransformation:
        return optax.adamw(self.settings.learning_rate, eps=_EPSILON, weight_decay=_WEIGHT_DECAY)

    def begin(self, seed: int, points: int) -> Reweighting:
        weights = self.architecture.initial_weights(seed)
        return Reweighting(weights, self.optimiser.init(weights), jnp.ones((self.channels, points)))

    def cell_factors(self, weights: Weights, objective: Objective, portion: Portion, losses: Maps) -> Maps:
        """Their weighted mean over each frame is 1. Otherwise they would only act as a learning rate."""
        inputs = (jax.lax.collapse(maps, 0, 2).swapaxes(1, 2) for maps in (losses, _fields(objective, portion)))
        position = objective.forecaster.lattice_positions.T
        raw = self.architecture.network(weights)(*inputs, position / jnp.abs(position).max())
        raw, cells = raw.swapaxes(1, 2).reshape(losses.shape), objective.cell_weights
        mean = (raw * cells).sum(axis=(-2, -1), keepdims=True) / cells.sum()
        return 1 + self.settings.strength * (raw / mean - 1)

    def gradients(
        self, sharded: Sharded, weights: Weights, own: Weights, objective: Objective, portion: Portion, rate: Array
    ) -> tuple[Total, Weights, Maps]:
        """On one device: the forecaster's gradient, that of the weight network's `own` weights, and the factors."""
        losses, pull_back = jax.vjp(lambda w: objective.along_rollout(sharded.network(w), portion, mse), weights)
        factors, pull_back_factors = jax.vjp(lambda own: self.cell_factors(own, objective, portion, losses), own)
        shares = (objective.lead_weights(len(losses))[:, None] * portion.shares)[
            ..., None, None
        ] * objective.cell_weights
        gradient = sharded.summed_gradient(pull_back(shares * factors)[0])

        assert portion.meta is not None
        stepped = jax.tree.map(lambda weight, slope: weight - rate * slope, weights, gradient)
        judge, meta = objective.for_validation().with_recipe(loss=tail_mse), portion._replace(batch=portion.meta)
        direction = sharded.summed_gradient(jax.grad(sharded.own_loss)(stepped, judge, meta))
        # Our backward rules have no forward mode, but the pull-back of a pull-back is the directional derivative.
        (slopes,) = jax.vjp(pull_back, jnp.zeros_like(losses))[1]((direction,))
        meta_gradient = jax.tree.map(sharded.summed, pull_back_factors(-rate * shares * slopes)[0])
        return Total(sharded.summed((shares * losses).sum()), gradient), meta_gradient, factors


def _fields(objective: Objective, portion: Portion) -> Float[Array, "step batch fields*channel point"]:
    """The truth before and after each step, standardised over each field: how extreme every point is there."""
    forecaster, scored, (window, drivers, targets) = objective.forecaster, objective.scored, portion.batch
    last = jnp.pad(window.state[:, -1:], ((0, 0), (0, 0), (0, len(scored) - window.state.shape[2]), (0, 0)))
    frames = jnp.concatenate([last, targets], axis=1)
    if objective.recipe.extremes.by == "anomaly":
        frames -= forecaster.centres(jnp.concatenate([window.basis[:, -1:], drivers.basis], axis=1))

    def mean(values: Array) -> Array:
        return jnp.where(scored, values, 0).sum(axis=-1, keepdims=True) / scored.sum(axis=-1, keepdims=True).clip(1)

    frames = jnp.where(scored, frames - mean(frames), 0)
    frames = (frames / (jnp.sqrt(mean(frames**2)) + 1e-3 * objective.scale)).swapaxes(0, 1)
    return jnp.concatenate([frames[:-1], frames[1:]], axis=2)


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=(5, 6))
def reweighted_gradient(
    reweighter: Reweighter,
    architecture: Architecture,
    weights: Weights,
    objective: Objective,
    portion: Portion,
    total: Total,
    state: Reweighting,
    rate: float,
) -> tuple[Total, Reweighting]:
    """In place of `add_gradient`. The loss that it reports is the unweighted one."""
    layout = objective.forecaster.layout
    sharded, specs = Sharded.of(architecture, layout), layout.weight_specs(weights)

    def on_device(weights: Weights, objective: Objective, portion: Portion, own: Weights, rate: Array) -> Any:
        more, gradient, factors = reweighter.gradients(sharded, weights, own, objective, portion, rate)
        return more, gradient, sharded.summed((factors.mean(axis=0) * portion.shares[:, None, None]).sum(axis=0))

    in_specs, whole = (specs, objective.specs(), portion.specs(), WHOLE, WHOLE), WHOLE
    step = layout.on_each_device(on_device, in_specs, (Total(whole, specs), whole, whole))  # type: ignore[arg-type]
    more, gradient, factors = step(weights, objective, portion, state.weights, rate)
    changes, optimiser = reweighter.optimiser.update(gradient, state.optimiser, state.weights)
    mean_map = _MAP_DECAY * state.mean_map + (1 - _MAP_DECAY) * factors
    moved = Reweighting(optax.apply_updates(state.weights, changes), optimiser, mean_map)
    return layout.split((jax.tree.map(jnp.add, total, more), moved))
