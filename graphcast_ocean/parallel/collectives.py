"""What a device asks of the others during a step. Alone, or outside a sharded step, each of these does nothing."""

from dataclasses import dataclass, field
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from graphcast_ocean.parallel.layout import PARTS

Tree = TypeVar("Tree")


def partition_count() -> int:
    return jax.sharding.get_abstract_mesh().shape.get(PARTS, 1)


def own_indices(count: int) -> Int[Array, "count"]:
    """The numbers, among those of all partitions, of this one's `count` rows."""
    return jnp.arange(count) + (0 if partition_count() == 1 else count * jax.lax.axis_index(PARTS))


def gather_parts(own: Float[Array, "own *rest"]) -> Float[Array, "all *rest"]:
    """The rows of every partition, in order."""
    return own if partition_count() == 1 else jax.lax.all_gather(own, PARTS, tiled=True)


def sum_to_parts(partial_sums: Float[Array, "all *rest"]) -> Float[Array, "own *rest"]:
    """The transpose of `gather_parts`: this partition's rows, summed over all partitions."""
    return partial_sums if partition_count() == 1 else jax.lax.psum_scatter(partial_sums, PARTS, tiled=True)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shard:
    """One device's part of a weight's last dimension."""

    values: Float[Array, "*n own"]
    axes: tuple[str, ...] = field(metadata={"static": True})


def whole(tree: Tree) -> Tree:
    """With every shard gathered. The gradient comes back summed over devices, and split in the same way."""

    def gathered(leaf: Shard | Array) -> Array:
        if not isinstance(leaf, Shard):
            return leaf
        return jax.lax.all_gather(leaf.values, leaf.axes, axis=leaf.values.ndim - 1, tiled=True)

    return jax.tree.map(gathered, tree, is_leaf=lambda leaf: isinstance(leaf, Shard))
