"""Plain, slow measures of a mesh that share no code with the package."""

import numpy as np
import pyproj
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

SPHERE = pyproj.Geod(a=6371, b=6371)
SEAS = {
    "Mediterranean": (35, 18),
    "Black Sea": (43, 34),
    "Red Sea": (20, 38.5),
    "Baltic": (57, 19.5),
    "Persian Gulf": (27, 51.5),
    "Hudson Bay": (60, -86),
}
ATLANTIC, CARIBBEAN, GULF_OF_PANAMA = (30, -40), (10, -79.5), (7.8, -79.3)


def km(first, at, second, to):
    """Between nodes or points, by their numbers."""
    return SPHERE.inv(first.lon[at], first.lat[at], second.lon[to], second.lat[to])[2]


def node_at(mesh, position):
    """The nearest node, and its distance."""
    distances = SPHERE.inv(mesh.lon, mesh.lat, np.full(len(mesh), position[1]), np.full(len(mesh), position[0]))[2]
    return distances.argmin(), distances.min()


def triangle_sides(mesh):
    return np.unique(np.sort(mesh.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)


def graph_of(mesh, pairs):
    return coo_array((km(mesh, pairs[:, 0], mesh, pairs[:, 1]), tuple(pairs.T)), shape=(len(mesh),) * 2).tocsr()


def parts(mesh, pairs):
    return connected_components(graph_of(mesh, pairs), directed=False)[1]


def way_km(mesh, pairs, start, end):
    return dijkstra(graph_of(mesh, pairs), False, node_at(mesh, start)[0])[node_at(mesh, end)[0]]


def angles(mesh):
    """From the bearings of the two sides at each corner. In an inverted triangle they are over 180°."""
    here, following, previous = (np.roll(mesh.faces, -shift, axis=1) for shift in range(3))
    first, second = (
        SPHERE.inv(mesh.lon[here], mesh.lat[here], mesh.lon[to], mesh.lat[to])[0] for to in (following, previous)
    )
    return (first - second) % 360


def is_well_shaped(mesh):
    found = angles(mesh)
    return found.max() < 180 and (found.min(axis=1) >= 30).mean() >= 0.99


def water_graph(points):
    """A king's moves between wet cells, but not between two dry ones that touch at a corner."""
    number = np.full((len(points.grid.lat) + 1, len(points.grid.lon) + (not points.grid.is_periodic)), -1)
    number[points.rows, points.columns] = np.arange(len(points))
    pairs = []
    for up, east in ((0, 1), (1, -1), (1, 0), (1, 1)):
        rows, columns = points.rows + up, (points.columns + east) % number.shape[1]
        is_open = (number[rows, columns] >= 0) & (
            (number[rows, points.columns] >= 0) | (number[points.rows, columns] >= 0)
        )
        pairs.append(np.c_[np.arange(len(points)), number[rows, columns]][is_open])
    for pole in (np.flatnonzero(points.lat == lat) for lat in (-90, 90)):
        pairs.append(np.c_[pole[:-1], pole[1:]])
    pairs = np.unique(np.sort(np.concatenate(pairs)), axis=0)
    return graph_of(points, np.concatenate([pairs, pairs[:, ::-1]]))


def detours(water, first, at, second, to):
    """The way through the water of each edge over what is allowed: twice its length and two cells."""
    tree, graph = KDTree(water.vectors), water_graph(water)
    starts, ends = tree.query(first.vectors[at])[1], tree.query(second.vectors[to])[1]
    allowed = 2 * km(first, at, second, to) + 2 * water.grid.spacing * 111.2
    ways = km(first, at, water, starts) + km(second, to, water, ends)
    order = np.argsort(starts, kind="stable")
    for edges in np.split(order, np.flatnonzero(np.diff(starts[order])) + 1):
        ways[edges] += dijkstra(graph, indices=starts[edges[0]], limit=2 * allowed[edges].max())[ends[edges]]
    return ways / allowed
