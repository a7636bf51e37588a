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


def distinct(pairs):
    """Each pair once, whichever way round, and how often it occurs."""
    keys, counts = np.unique(np.sort(pairs).astype(np.int64) @ [2**32, 1], return_counts=True)
    return np.stack(np.divmod(keys, 2**32), axis=1), counts


def sides_and_uses(mesh):
    return distinct(mesh.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2))


def triangle_sides(mesh):
    return sides_and_uses(mesh)[0]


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
    graph = graph_of(points, distinct(np.concatenate(pairs))[0])
    # Points at a pole coincide, and a length of zero would be no edge.
    graph.data += 1e-9
    return graph + graph.T


def straight_ways(water, graph, starts, ends):
    """The length of the king's moves along a straight line on the map; infinite if they meet land."""
    number = np.full(water.grid.shape, -1)
    number[water.rows, water.columns] = np.arange(len(water))
    width, north, east = number.shape[1], *(axis[ends] - axis[starts] for axis in (water.rows, water.columns))
    east = (east + width // 2) % width - width // 2 if water.grid.is_periodic else east
    moves, ways, here = np.maximum(np.abs(north), np.abs(east)), np.zeros(len(starts)), starts.copy()
    going, move = np.flatnonzero(moves), 0
    while going.size:
        move += 1
        rows = water.rows[starts[going]] + np.rint(north[going] * move / moves[going]).astype(int)
        columns = water.columns[starts[going]] + np.rint(east[going] * move / moves[going]).astype(int)
        there = number[rows, columns % width]
        lengths = np.where(there < 0, 0, graph[here[going], there])
        ways[going], here[going] = np.where(lengths > 0, ways[going] + lengths, np.inf), there
        going = going[(lengths > 0) & (moves[going] > move)]
    return ways


def detours(water, first, at, second, to):
    """A way through the water for each edge over what is allowed: twice its length and two cells.

    It is over 1 only if the shortest way is too long as well.
    """
    tree, graph = KDTree(water.vectors), water_graph(water)
    moorings = [tree.query(side.vectors)[1] if side is not water else np.arange(len(water)) for side in (first, second)]
    starts, ends = moorings[0][at], moorings[1][to]
    allowed = 2 * km(first, at, second, to) + 2 * water.grid.spacing * 111.2
    offsets = km(first, slice(None), water, moorings[0])[at] + km(second, slice(None), water, moorings[1])[to]
    ways = straight_ways(water, graph, starts, ends)
    bent = np.flatnonzero(offsets + ways > allowed)
    bent = bent[np.lexsort((allowed[bent], starts[bent]))]
    sources, firsts, counts = np.unique(starts[bent], return_index=True, return_counts=True)
    by_reach = np.argsort(allowed[bent[firsts + counts - 1]])
    for batch in np.array_split(sources[by_reach], len(sources) // 16 + 1) if bent.size else ():
        batch, edges = np.sort(batch), bent[np.isin(starts[bent], batch)]
        found = dijkstra(graph, indices=batch, limit=allowed[edges].max())
        ways[edges] = found[np.searchsorted(batch, starts[edges]), ends[edges]]
    return (offsets + ways) / allowed
