"""Shortest paths in a graph on the sphere. Graphs are symmetric, and their weights are kilometres."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM, distance_km

_MOST_DISTANCES = 1 << 22


def symmetric_graph(pairs: Int[np.ndarray, "pair 2"], lengths: Float[np.ndarray, "pair"], count: int) -> csr_array:
    first, second = np.concatenate([pairs, pairs[:, ::-1]]).astype(np.int32).T
    return csr_array((np.tile(lengths, 2), (first, second)), shape=(count, count))


def are_within(
    graph: csr_array,
    vertices: KDTree,
    sources: Int[np.ndarray, "pair"],
    targets: Int[np.ndarray, "pair"],
    limits: Float[np.ndarray, "pair"],
) -> Bool[np.ndarray, "pair"]:
    """Whether a path no longer than its limit joins each pair.

    SciPy's search fills a row as long as the graph for every source. So sources that lie close together and have
    similar limits are searched together, on only the part of the graph that they can reach.
    """
    within = (sources == targets) & (limits >= 0)
    open_pairs = np.flatnonzero(~within & (limits > 0))
    starts, start_of = np.unique(sources[open_pairs], return_inverse=True)
    reach = np.zeros(len(starts))
    np.maximum.at(reach, start_of, limits[open_pairs])
    scale = np.ceil(np.log2(reach))[:, None]
    cubes = np.hstack([scale, vertices.data[starts] * EARTH_RADIUS_KM // (3 * 2**scale)])
    group = np.unique(cubes, axis=0, return_inverse=True)[1].ravel()[start_of]
    local = np.full(vertices.n, -1, np.int32)
    for pairs in np.split(open_pairs[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group)))[:-1]:
        own, row = np.unique(sources[pairs], return_inverse=True)
        centre, limit = vertices.data[own].mean(axis=0), limits[pairs].max()
        radius = np.linalg.norm(vertices.data[own] - centre, axis=1).max() + limit / EARTH_RADIUS_KM
        near = np.array(vertices.query_ball_point(centre, radius, return_sorted=False))
        local[near] = np.arange(len(near))
        row, pairs = row[local[targets[pairs]] >= 0], pairs[local[targets[pairs]] >= 0]
        part, step = _subgraph(graph[near], local), max(1, _MOST_DISTANCES // len(near))
        for first in range(0, len(own), step):
            lengths = dijkstra(part, indices=local[own[first : first + step]], limit=limit)
            chosen = (row >= first) & (row < first + step)
            within[pairs[chosen]] = lengths[row[chosen] - first, local[targets[pairs[chosen]]]] <= limits[pairs[chosen]]
        local[near] = -1
    return within


def _subgraph(rows: csr_array, local: Int[np.ndarray, "vertex"]) -> csr_array:
    columns = local[rows.indices]
    kept = columns >= 0
    starts = np.concatenate([[0], np.cumsum(kept)]).astype(np.int32)[rows.indptr]
    return csr_array((rows.data[kept], columns[kept], starts), shape=(rows.shape[0],) * 2)


class Neighbours(NamedTuple):
    """Sources whose territories touch, where every vertex belongs to the source with the shortest path to it."""

    pairs: Int[np.ndarray, "pair 2"]
    lengths: Float[np.ndarray, "pair"]
    crossings: Int[np.ndarray, "pair 2"]
    """The edge on which the shortest path leaves one territory for the other."""
    predecessors: Int[np.ndarray, "vertex"]

    def path(self, pair: int) -> Int[np.ndarray, "step"]:
        halves = [[vertex] for vertex in self.crossings[pair]]
        for half in halves:
            while (previous := self.predecessors[half[-1]]) >= 0:
                half.append(previous)
        return np.array(halves[0][::-1] + halves[1])


def neighbours(graph: csr_array, sources: Int[np.ndarray, "source"]) -> Neighbours:
    distance, predecessors, owner = dijkstra(graph, indices=sources, min_only=True, return_predecessors=True)
    border = np.flatnonzero(owner.repeat(np.diff(graph.indptr)) < owner[graph.indices])
    crossings = np.stack([np.searchsorted(graph.indptr, border, side="right") - 1, graph.indices[border]], axis=1)
    pairs, lengths = owner[crossings].astype(np.int64), distance[crossings].sum(axis=1) + graph.data[border]
    keys = pairs[:, 0] * len(owner) + pairs[:, 1]
    order = np.lexsort([lengths, keys])
    best = order[np.diff(keys[order], prepend=-1) != 0]
    return Neighbours(pairs[best], lengths[best], crossings[best], predecessors)


def waypoints(
    path: Int[np.ndarray, "step"], graph: csr_array, vectors: Float[np.ndarray, "vertex 3"], detour: float
) -> list[int]:
    """Few vertices of a path, with both its ends, between which it is at most `detour` times the direct way."""
    way, chosen = np.concatenate([[0], np.cumsum(graph[path[:-1], path[1:]])]), [0]
    while (start := chosen[-1]) < len(path) - 1:
        is_straight = way[start:] - way[start] <= detour * distance_km(vectors[path[start:]], vectors[path[start]])
        chosen.append(start + max(1, np.flatnonzero(is_straight)[-1]))
    return path[chosen].tolist()
