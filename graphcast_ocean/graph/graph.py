"""The graph as a network reads it: edges in rows by receiver, cut into chunks."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.graph.edges import EdgeLists, Edges, node_features
from graphcast_ocean.graph.tables import PADDING, RowTable, by_chunk, pack_rows, rank_in_run, row_table
from graphcast_ocean.mesh.mesh import Mesh

# An empty slot in a row costs as many matrix products as an edge.
_SLOTS_PER_EDGE = 1.12
# Near a pole a few nodes send thousands of edges each. With a limit on the edges that one copy of a node
# serves, such a chunk needs about as many copies as any other, and all chunks fit one shape.
_EDGES_PER_COPY = 16


class EdgeRows(NamedTuple):
    """Edges in rows of one width. The edges of a row share a receiver, so their sum is a reshape."""

    features: Float[np.ndarray, "*chunk row slot 4"]
    is_edge: Bool[np.ndarray, "*chunk row slot"]
    senders: RowTable
    """From a chunk's slots to the chunk's own senders: its points, or its copies of nodes."""


class Graph(NamedTuple):
    """Every edge set is cut into chunks that can be computed one at a time, each from its own small arrays.

    A chunk of the encoder or decoder holds consecutive points with all their edges, and one of the processor
    consecutive receivers. Splitting every array evenly along its first axis gives the partitions, each with an equal
    range of the points and of the nodes. A table has one entry along that axis for each partition.
    """

    point_features: Float[np.ndarray, "point 3"]
    node_features: Float[np.ndarray, "node 3"]
    encoder: EdgeRows
    encoder_receivers: RowTable
    """From the rows of a partition's chunks to all nodes."""
    processor: EdgeRows
    processor_senders: RowTable
    """From the copies in a partition's chunks to all nodes."""
    processor_receivers: RowTable
    """From the rows of a partition's chunks to its own nodes."""
    decoder: EdgeRows
    """One row for each point."""
    decoder_senders: RowTable


def build_graph(mesh: Mesh, points: Points, edges: EdgeLists, chunk_edges: int, partitions: int = 1) -> Graph:
    own_points, own_nodes = -(-len(points) // partitions), -(-len(mesh) // partitions)
    nodes = partitions * own_nodes
    size = -(-own_points // min(-(-3 * own_points // chunk_edges), own_points))
    chunks = -(-own_points // size)
    partition, place = np.divmod(np.arange(len(points), dtype=np.int32), own_points)
    decoder_rows = np.full((partitions, chunks * size, 3), PADDING, np.int32)
    decoder_rows[partition, place] = np.arange(3 * len(points), dtype=np.int32).reshape(-1, 3)
    processor_rows = _processor_rows(edges.processor, own_nodes, partitions, chunk_edges)
    slots = partition * (chunks * size) + place
    return Graph(
        _filled(node_features(points), partitions),
        _filled(node_features(mesh), partitions),
        *_sent_by_points(edges.encoder, slots, partitions * chunks, size, nodes, partitions),
        *_sent_by_nodes(edges.processor, processor_rows, nodes, partitions),
        _receivers(edges.processor.receivers % own_nodes, processor_rows, own_nodes, partitions),
        *_sent_by_nodes(edges.decoder, decoder_rows.reshape(-1, size, 3), nodes, partitions),
    )


def _filled(features: Float[np.ndarray, "n 3"], partitions: int) -> Float[np.ndarray, "filled 3"]:
    return np.pad(features, ((0, -len(features) % partitions), (0, 0)))


def _processor_rows(
    edges: Edges, own_nodes: int, partitions: int, chunk_edges: int
) -> Int[np.ndarray, "chunk row slot"]:
    rows = pack_rows(edges.receivers, _SLOTS_PER_EDGE)
    rows = by_chunk(rows, edges.receivers[rows[:, 0]] // own_nodes, partitions, PADDING)
    chunks = -(-len(edges.senders) // (partitions * chunk_edges))
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % chunks), (0, 0)), constant_values=PADDING)
    return rows.reshape(partitions * chunks, -1, rows.shape[-1])


def _sent_by_points(
    edges: Edges, slots: Int[np.ndarray, "point"], chunks: int, size: int, nodes: int, partitions: int
) -> tuple[EdgeRows, RowTable]:
    """`slots` gives each point's place among all chunks of `size`."""
    chunk, own_point = np.divmod(slots[edges.senders], size)
    rows = pack_rows(chunk.astype(np.int64) * nodes + edges.receivers, _SLOTS_PER_EDGE)
    rows = by_chunk(rows, chunk[rows[:, 0]], chunks, PADDING)
    senders = row_table(_look_up(own_point, rows, PADDING).reshape(chunks, -1), size)
    receivers = _receivers(edges.receivers, rows, nodes, partitions)
    return EdgeRows(_look_up(edges.features, rows, 0), rows != PADDING, senders), receivers


def _sent_by_nodes(
    edges: Edges, rows: Int[np.ndarray, "chunk row slot"], nodes: int, partitions: int
) -> tuple[EdgeRows, RowTable]:
    def copies(
        slot_senders: Int[np.ndarray, "slots"],
    ) -> tuple[Int[np.ndarray, "slots"], Int[np.ndarray, "copy"]]:
        order = np.argsort(slot_senders, kind="stable")[: np.count_nonzero(slot_senders != PADDING)]
        starts_copy = rank_in_run(slot_senders[order]) % _EDGES_PER_COPY == 0
        copy_of_slot = np.full(len(slot_senders), PADDING, np.int32)
        copy_of_slot[order] = np.cumsum(starts_copy) - 1
        return copy_of_slot, slot_senders[order[starts_copy]]

    chunks = len(rows)
    copy_of_slot, copied = zip(*map(copies, _look_up(edges.senders, rows, PADDING).reshape(chunks, -1)), strict=True)
    originals = by_chunk(np.concatenate(copied), np.arange(chunks).repeat(list(map(len, copied))), chunks, PADDING)
    senders = row_table(np.stack(copy_of_slot), originals.shape[1])
    to_nodes = row_table(originals.reshape(partitions, -1), nodes)
    return EdgeRows(_look_up(edges.features, rows, 0), rows != PADDING, senders), to_nodes


def _receivers(
    receivers: Int[np.ndarray, "edge"], rows: Int[np.ndarray, "chunk row slot"], nodes: int, partitions: int
) -> RowTable:
    return row_table(_look_up(receivers, rows[..., 0].reshape(partitions, -1), PADDING), nodes)


def _look_up(
    values: Shaped[np.ndarray, "edge ..."], index: Int[np.ndarray, "*n"], fill: int
) -> Shaped[np.ndarray, "..."]:
    found = values.take(index, axis=0, mode="clip")
    found[index == PADDING] = fill
    return found
