"""A network's structure apart from its weights, which are a flat dictionary of arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import jax
from flax import nnx
from jaxtyping import Array

from graphcast_ocean.networks.graphcast import GraphCast
from graphcast_ocean.networks.interface import Network
from graphcast_ocean.parallel.collectives import Shard, whole

Weights = dict[str, Array]


@dataclass(frozen=True)
class Architecture:
    inputs: int
    outputs: int
    width: int
    layers: int

    def _build(self, seed: int | Array) -> GraphCast:
        return GraphCast(self.inputs, self.outputs, self.width, self.layers, nnx.Rngs(jax.random.key(seed)))

    def initial_weights(self, seed: int) -> Weights:
        return jax.jit(lambda seed: _flat(self._build(seed)))(seed)

    def abstract(self) -> Weights:
        return _flat(_skeleton(self))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: weight.shape for name, weight in self.abstract().items()}

    def network(self, weights: Mapping[str, Array | Shard]) -> Network:
        """Shards are gathered now, but for those of the attributes that the network names in `gathers_itself`."""
        skeleton = _skeleton(self)
        structure, state = nnx.split(skeleton)
        later = getattr(skeleton, "gathers_itself", ())
        filled = [
            (path, param.replace(weights[_name(path)] if path[0] in later else whole(weights[_name(path)])))
            for path, param in nnx.to_flat_state(state)
        ]
        return nnx.merge(structure, nnx.from_flat_state(filled))


@cache
def _skeleton(architecture: Architecture) -> GraphCast:
    return jax.eval_shape(lambda: architecture._build(0))


def _flat(network: GraphCast) -> Weights:
    return {_name(path): param.get_value() for path, param in nnx.to_flat_state(nnx.state(network))}


def _name(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))
