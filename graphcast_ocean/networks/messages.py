"""Message passing by gathers alone. `spread` and `collect` are each other's transpose."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from graphcast_ocean.graph.graph import EdgeRows
from graphcast_ocean.graph.tables import RowTable
from graphcast_ocean.parallel.collectives import gather_parts

# Up to this many slots are added one by one, which compiles to a single loop that stores nothing in between.
_UNROLLED_SLOTS = 16


def _take(values: Float[Array, "n *rest"], index: Int[np.ndarray, "..."]) -> Float[Array, "..."]:
    return values.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


@jax.custom_vjp
def spread(values: Float[Array, "owner *rest"], table: RowTable) -> Float[Array, "item *rest"]:
    """Gives each item its owner's value."""
    return _take(values, table.owners)


@jax.custom_vjp
def collect(values: Float[Array, "item *rest"], table: RowTable) -> Float[Array, "owner *rest"]:
    """Sums the items of each owner, in float32."""
    total = _row_sums(values, table.tiers[-1])
    for tier, continuation in zip(table.tiers[-2::-1], table.continuations[::-1], strict=True):
        total = _row_sums(values, tier) + _take(total, continuation)
    return total.astype(values.dtype)


def _row_sums(values: Float[Array, "item *rest"], rows: Int[np.ndarray, "row slot"]) -> Float[Array, "row *rest"]:
    if rows.shape[1] > _UNROLLED_SLOTS:
        return _take(values, rows).sum(axis=1, dtype=jnp.float32)
    first, *others = (_take(values, column).astype(jnp.float32) for column in rows.T)
    return sum(others, first)


spread.defvjp(lambda values, table: (spread(values, table), table), lambda table, g: (collect(g, table), None))
collect.defvjp(lambda values, table: (collect(values, table), table), lambda table, g: (spread(g, table), None))


def spread_to_chunks(
    values: Float[Array, "node batch width"], table: RowTable, edges: EdgeRows
) -> Float[Array, "chunk item batch width"]:
    """What each chunk of `edges` needs of the nodes."""
    return spread(values, _own(table)).reshape(len(edges.is_edge), -1, *values.shape[1:])


def read_mesh(
    own: Float[Array, "own_node batch width"], table: RowTable, edges: EdgeRows
) -> Float[Array, "chunk item batch width"]:
    """The same from the nodes of every partition. This is the only place where one reads another's."""
    return spread_to_chunks(gather_parts(own), table, edges)


def collect_from_chunks(
    rows: Float[Array, "chunk row batch width"], table: RowTable
) -> Float[Array, "node batch width"]:
    return collect(jax.lax.collapse(rows, 0, 2), _own(table))


def _own(table: RowTable) -> RowTable:
    """A device holds the table of one partition."""
    return jax.tree.map(lambda array: array.squeeze(0), table)


def read_senders(values: Float[Array, "sender batch width"], edges: EdgeRows) -> Float[Array, "row slot batch width"]:
    return spread(values, edges.senders).reshape(*edges.is_edge.shape, *values.shape[1:])


def sum_rows(messages: Float[Array, "row slot batch width"], edges: EdgeRows) -> Float[Array, "row batch width"]:
    return jnp.where(edges.is_edge[..., None, None], messages, 0).sum(axis=1)
