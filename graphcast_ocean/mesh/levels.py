"""Long-range edges for any mesh: ever coarser subsets of its nodes, each linked through the water."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from jaxtyping import Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from graphcast_ocean.geometry.paths import neighbours, symmetric_graph, waypoints
from graphcast_ocean.geometry.water import Waterways
from graphcast_ocean.mesh.cover import LINK_DETOUR
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.reach import Reach

# The way along the mesh under a long-range edge is at most this many times its length.
_DETOUR = 1.4
# Triangles cover capes and islands of about their own size. Going round those matters to edges up to this long.
_SHORT_IN_SIZES = 6


def long_range_edges(mesh: Mesh) -> Int[np.ndarray, "long 2"]:
    """Of all levels together, without those that the mesh has as short edges."""
    edges = np.concatenate([np.empty((0, 2), int), *(edges for _, edges in levels(mesh))])
    keys, short = (np.sort(pairs, axis=1).astype(np.int64) @ [len(mesh), 1] for pairs in (edges, mesh.short_edges))
    edges = np.stack(np.divmod(np.setdiff1d(keys, short), len(mesh)), axis=1)
    if mesh.kind != "coastline" or mesh.water is None:
        return edges
    doubtful = np.flatnonzero(mesh.lengths_km(edges) < _SHORT_IN_SIZES * mesh.sizes[edges].max(axis=1))
    return np.delete(edges, doubtful[Reach.of(mesh, Waterways(mesh.water)).are_apart(edges[doubtful])], axis=0)


def levels(mesh: Mesh) -> Iterator[tuple[Int[np.ndarray, "member"], Int[np.ndarray, "edge 2"]]]:
    """The nodes and edges of each level, until every basin is down to one node.

    Each node that a level drops is a neighbour of one that it keeps, so going up a level takes one hop.
    """
    lengths = np.concatenate([mesh.lengths_km(mesh.sides), LINK_DETOUR * mesh.lengths_km(mesh.links)])
    graph = symmetric_graph(mesh.short_edges, lengths, len(mesh))
    members, pairs = _offshore_first(mesh, graph), mesh.short_edges
    while len(pairs):
        members = _spaced_out(members, symmetric_graph(pairs, np.ones(len(pairs)), len(mesh)))
        found = neighbours(graph, members)
        pairs = found.pairs
        is_straight = found.lengths <= _DETOUR * mesh.lengths_km(pairs)
        bent = (found.path(pair) for pair in np.flatnonzero(~is_straight).tolist())
        legs = [leg for path in bent for leg in pairwise(waypoints(path, graph, mesh.vectors, _DETOUR))]
        yield members, np.concatenate([pairs[is_straight], np.array(legs, int).reshape(-1, 2)])


def _offshore_first(mesh: Mesh, graph: csr_array) -> Int[np.ndarray, "node"]:
    """Hubs in the open sea have the most straight ways to others."""
    shore = mesh.shore
    distance = dijkstra(graph, indices=shore, min_only=True) if shore.size else np.zeros(len(mesh))
    return np.argsort(-distance, kind="stable")


def _spaced_out(members: Int[np.ndarray, "member"], adjacent: csr_array) -> Int[np.ndarray, "kept"]:
    """In order, each member that has no neighbour among those kept before it."""
    is_free, starts, kept = np.ones(adjacent.shape[0], bool), adjacent.indptr, []
    for node in members.tolist():
        if is_free[node]:
            kept.append(node)
            is_free[adjacent.indices[starts[node] : starts[node + 1]]] = False
    return np.array(kept)
