"""Measures of a mesh."""

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from graphcast_ocean.geometry.paths import symmetric_graph
from graphcast_ocean.geometry.sphere import normalised
from graphcast_ocean.mesh.mesh import Mesh

# Edges visited in all the searches for the hop diameter: a few seconds' worth.
_SEARCH_BUDGET = 1.5e8


def smallest_angles(corners: Float[np.ndarray, "*face 3 3"]) -> Float[np.ndarray, "*face"]:
    """Of each flat triangle in degrees; negative if it runs clockwise."""
    sides = normalised(np.roll(corners, -1, axis=-2) - corners)
    cosines = -(sides * np.roll(sides, 1, axis=-2)).sum(axis=-1).min(axis=-1)
    turn = (np.cross(sides[..., 0, :], sides[..., 1, :]) * corners[..., 0, :]).sum(axis=-1)
    return np.rad2deg(np.arccos(cosines.clip(-1, 1))) * np.sign(turn)


def face_sizes(mesh: Mesh) -> Float[np.ndarray, "face"]:
    """The mean side in kilometres."""
    return np.mean([mesh.lengths_km(mesh.faces[:, [corner - 1, corner]]) for corner in range(3)], axis=0)


def size_ratios(mesh: Mesh) -> Float[np.ndarray, "side"]:
    """The length of each side over its target."""
    return mesh.lengths_km(mesh.sides) / mesh.sizes[mesh.sides].mean(axis=1)


def basins(mesh: Mesh) -> Int[np.ndarray, "node"]:
    """The connected part of each node, numbered from the largest down."""
    labels = connected_components(_adjacency(mesh))[1]
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def hop_diameter(mesh: Mesh) -> tuple[int, int]:
    """Bounds on the most hops between two nodes of the largest basin. They are equal unless the search was cut short.

    One search bounds every node's greatest distance by the triangle inequality, so few nodes need their own.
    """
    largest = np.flatnonzero(basins(mesh) == 0)
    graph = _adjacency(mesh)[largest][:, largest]
    lower, upper = np.zeros(len(largest)), np.full(len(largest), np.inf)
    # Between equals a hub goes first, because its search tightens the most bounds.
    preference = np.diff(graph.indptr) / (graph.nnz + 1)
    for search in range(int(np.clip(_SEARCH_BUDGET / (graph.nnz + 1), 8, 2000))):
        is_open = upper > lower.max()
        if not is_open.any():
            break
        central = np.where(lower < upper, preference - lower, -np.inf)
        hops = dijkstra(graph, indices=(upper - preference if search % 2 else central).argmax())
        lower = np.maximum(lower, np.maximum(hops, hops.max() - hops))
        upper = np.minimum(upper, hops.max() + hops)
    return int(lower.max()), int(upper.max())


def _adjacency(mesh: Mesh) -> csr_array:
    pairs = np.concatenate([mesh.short_edges, mesh.long_edges])
    return symmetric_graph(pairs, np.ones(len(pairs)), len(mesh))


def describe_basins(found: Float[np.ndarray, "basin lat_lon_area"], most: int) -> str:
    listed = [f"{area:,.0f} km² at {position(lat, lon)}" for lat, lon, area in found[:most]]
    rest = f"; and {len(found) - most:,} more, of {found[most:, 2].sum():,.0f} km² in all" if len(found) > most else ""
    return "; ".join(listed) + rest


def position(lat: float, lon: float) -> str:
    lon = (lon + 180) % 360 - 180
    return f"{abs(lat):.2f}°{'SN'[int(lat >= 0)]} {abs(lon):.2f}°{'WE'[int(lon >= 0)]}"
