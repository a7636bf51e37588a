"""A network's structure apart from its weights, which are a flat dictionary of arrays."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import jax
from flax import nnx
from jaxtyping import Array

from graphcast_ocean.errors import UserError
from graphcast_ocean.networks.graphcast import GraphCast, LeanGraphCast
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.networks.unet import GraphUNet, UNet
from graphcast_ocean.parallel.collectives import Shard, whole
from graphcast_ocean.plugins import Code, import_path

Weights = dict[str, Array]
_MODULES: dict[str, Code] = {"graphcast": GraphCast, "lean": LeanGraphCast, "unet": UNet, "graph_unet": GraphUNet}


@dataclass(frozen=True)
class Architecture:
    module: Code
    inputs: int
    outputs: int
    arguments: str = "{}"
    """As JSON, so that an architecture can be hashed."""
    frozen: frozenset[str] = frozenset()
    """The weights that get no gradient."""

    @classmethod
    def of(cls, settings: NetworkSettings, inputs: int, outputs: int, foreign: Code | None = None) -> Self:
        return cls(foreign or _MODULES[settings.kind], inputs, outputs, json.dumps(settings.arguments()))

    def _build(self, seed: int | Array) -> nnx.Module:
        rngs = nnx.Rngs(jax.random.key(seed))
        return self.module(self.inputs, self.outputs, **json.loads(self.arguments), rngs=rngs)

    def initial_weights(self, seed: int) -> Weights:
        return _initial_weights(self, seed)

    def abstract(self) -> Weights:
        return _flat(_skeleton(self))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: weight.shape for name, weight in self.abstract().items()}

    def network(self, weights: Mapping[str, Array | Shard]) -> Any:
        """Shards are gathered now, but for those of the attributes that the network names in `gathers_itself`."""
        skeleton = _skeleton(self)
        structure, state = nnx.split(skeleton)
        later = getattr(skeleton, "gathers_itself", ())
        weights = {name: jax.lax.stop_gradient(w) if name in self.frozen else w for name, w in weights.items()}
        filled = [
            (path, param.replace(weights[_name(path)] if path[0] in later else whole(weights[_name(path)])))
            for path, param in nnx.to_flat_state(state)
        ]
        return nnx.merge(structure, nnx.from_flat_state(filled))


_initial_weights = jax.jit(lambda architecture, seed: _flat(architecture._build(seed)), static_argnums=0)


@cache
def _skeleton(architecture: Architecture) -> nnx.Module:
    name = import_path(architecture.module)
    try:
        skeleton = jax.eval_shape(lambda: architecture._build(0))
    except TypeError as error:
        keys = "".join(f"{key}=…, " for key in json.loads(architecture.arguments))
        raise UserError(f"Cannot make {name}(inputs, outputs, {keys}rngs=rngs): {error}") from error
    if not isinstance(skeleton, nnx.Module):
        raise UserError(f"{name} must make a flax.nnx.Module, not a {type(skeleton).__name__}.")
    for path, variable in nnx.to_flat_state(nnx.state(skeleton)):
        if not isinstance(variable, nnx.Param):
            raise UserError(
                f'"{_name(path)}" of {name} is a {type(variable).__name__}, but a network may hold only nnx.Param.\n'
                "Use LayerNorm for BatchNorm, the `noise` argument for randomness, and `prepare` for constants."
            )
    return skeleton


def _flat(network: nnx.Module) -> Weights:
    return {_name(path): param.get_value() for path, param in nnx.to_flat_state(nnx.state(network))}


def _name(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))
