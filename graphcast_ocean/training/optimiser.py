"""The optimiser, with frozen parts and a moving average."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from graphcast_ocean.errors import UserError
from graphcast_ocean.networks.architecture import Weights
from graphcast_ocean.training.settings import TrainingSettings

# Stacked over the layers, these have two axes too. They also match the matrices from noise to a scale or an offset,
# which must not decay while a deterministic stage gives them no gradient.
_VECTORS = ("bias", "scale", "offset", "gain")


class OptimiserState(NamedTuple):
    moments: Any
    average: Weights | None
    steps: Int[Array, ""]


@dataclass(frozen=True)
class Optimiser:
    """Equal settings are one compiled step. The learning rate is its argument, so no schedule is compiled in."""

    kind: str | None
    weight_decay: float
    clip_norm: float
    average: float | None
    frozen: frozenset[str]

    @classmethod
    def of(cls, settings: TrainingSettings, frozen: frozenset[str] = frozenset()) -> Self:
        return cls(settings.optimiser, settings.weight_decay, settings.clip_norm, settings.average, frozen)

    def begin(self, weights: Weights) -> OptimiserState:
        moving = self._moving(weights)
        return OptimiserState(
            self._transformation(moving).init(moving), moving if self.average else None, jnp.zeros((), int)
        )

    def step(
        self, weights: Weights, state: OptimiserState, gradient: Weights, rate: float
    ) -> tuple[Weights, OptimiserState]:
        moving, average = self._moving(weights), None
        direction, moments = self._transformation(moving).update(self._moving(gradient), state.moments, moving)
        moved = jax.tree.map(lambda weight, change: weight + rate * change, moving, direction)
        if self.average:
            # A shorter memory at first, or the random initial weights would linger.
            decay = jnp.minimum(self.average, (1 + state.steps) / (10 + state.steps))
            average = optax.incremental_update(moved, state.average, 1 - decay)
        return weights | moved, OptimiserState(moments, average, state.steps + 1)

    def _moving(self, weights: Weights) -> Weights:
        return {name: weight for name, weight in weights.items() if name not in self.frozen}

    def _transformation(self, weights: Weights) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.clip_norm)
        if self.kind == "adamw":
            return optax.chain(clip, optax.adamw(1.0, 0.9, 0.95, weight_decay=self.weight_decay, mask=_matrices))
        # With updates of AdamW's size, both optimisers take the same learning rates.
        muon = optax.contrib.muon(
            1.0,
            weight_decay=self.weight_decay,
            adam_b2=0.95,
            consistent_rms=0.2,
            muon_weight_dimension_numbers=_hidden_matrices(weights),
        )
        return optax.chain(clip, muon)


def _matrices(weights: Weights) -> dict[str, bool]:
    return {name: weight.ndim > 1 and not name.endswith(_VECTORS) for name, weight in weights.items()}


def _hidden_matrices(weights: Weights) -> dict[str, optax.contrib.MuonDimensionNumbers | None]:
    """Muon suits matrices between hidden layers, not those that read features or write outputs."""
    shape = optax.contrib.MuonDimensionNumbers(reduction_axis=-2, output_axis=-1)
    return {
        name: shape if is_matrix and name != "output.second" and not ("embed" in name and ".first." in name) else None
        for name, is_matrix in _matrices(weights).items()
    }


def frozen_weights(patterns: Collection[str], names: Collection[str]) -> frozenset[str]:
    frozen: set[str] = set()
    for pattern in patterns:
        if not (found := {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}):
            parts = ", ".join(sorted({name.split(".")[0] for name in names}))
            raise UserError(f'training.freeze: the network has no part "{pattern}". It has {parts}.')
        frozen |= found
    if frozen and len(frozen) == len(names):
        raise UserError("training.freeze leaves nothing to train.")
    return frozenset(frozen)
