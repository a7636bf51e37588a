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

    A chunk of the encoder or decoder holds consecutive points with all their edges.
    """

    point_features: Float[np.ndarray, "point 3"]
    node_features: Float[np.ndarray, "node 3"]
    encoder: EdgeRows
    encoder_receivers: RowTable
    """From the rows of all chunks to nodes."""
    processor: EdgeRows
    processor_senders: RowTable
    """From the copies of all chunks to nodes."""
    processor_receivers: RowTable
    decoder: EdgeRows
    """One row for each point."""
    decoder_senders: RowTable


def build_graph(mesh: Mesh, points: Points, edges: EdgeLists, chunk_edges: int) -> Graph:
    chunks = min(-(-len(edges.decoder.senders) // chunk_edges), len(points))
    size = -(-len(points) // chunks)
    chunks = -(-len(points) // size)
    decoder_rows = _cut(np.arange(3 * len(points), dtype=np.int32).reshape(-1, 3), chunks)
    processor_rows = _cut(
        pack_rows(edges.processor.receivers, _SLOTS_PER_EDGE), -(-len(edges.processor.senders) // chunk_edges)
    )
    return Graph(
        node_features(points),
        node_features(mesh),
        *_sent_by_points(edges.encoder, len(mesh), chunks, size),
        *_sent_by_nodes(edges.processor, processor_rows, len(mesh)),
        _receivers(edges.processor, processor_rows, len(mesh)),
        *_sent_by_nodes(edges.decoder, decoder_rows, len(mesh)),
    )


def _cut(rows: Int[np.ndarray, "all_rows slot"], chunks: int) -> Int[np.ndarray, "chunk row slot"]:
    padded = np.pad(rows, ((0, -len(rows) % chunks), (0, 0)), constant_values=PADDING)
    return padded.reshape(chunks, -1, rows.shape[1])


def _sent_by_points(edges: Edges, nodes: int, chunks: int, size: int) -> tuple[EdgeRows, RowTable]:
    chunk, own_point = np.divmod(edges.senders, size)
    rows = pack_rows(chunk * nodes + edges.receivers, _SLOTS_PER_EDGE)
    rows = by_chunk(rows, chunk[rows[:, 0]], chunks, PADDING)
    senders = row_table(_look_up(own_point, rows, PADDING).reshape(chunks, -1), size)
    return EdgeRows(_look_up(edges.features, rows, 0), rows != PADDING, senders), _receivers(edges, rows, nodes)


def _sent_by_nodes(edges: Edges, rows: Int[np.ndarray, "chunk row slot"], nodes: int) -> tuple[EdgeRows, RowTable]:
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
    return EdgeRows(_look_up(edges.features, rows, 0), rows != PADDING, senders), row_table(originals.ravel(), nodes)


def _receivers(edges: Edges, rows: Int[np.ndarray, "chunk row slot"], nodes: int) -> RowTable:
    return row_table(_look_up(edges.receivers, rows[..., 0].ravel(), PADDING), nodes)


def _look_up(
    values: Shaped[np.ndarray, "edge ..."], index: Int[np.ndarray, "*n"], fill: int
) -> Shaped[np.ndarray, "..."]:
    found = values.take(index, axis=0, mode="clip")
    found[index == PADDING] = fill
    return found
