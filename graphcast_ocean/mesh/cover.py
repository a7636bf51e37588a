"""Nodes and links for the water that a mesh's triangles miss."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from graphcast_ocean.console import log
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.paths import are_within, neighbours, waypoints
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM
from graphcast_ocean.geometry.water import Waterways
from graphcast_ocean.mesh.icosahedral import icosahedral_mesh, refinement_of
from graphcast_ocean.mesh.locate import ON_A_SIDE, locate
from graphcast_ocean.mesh.mesh import Mesh, outside_mesh, renumbered
from graphcast_ocean.mesh.reach import Reach

LINK_DETOUR = 1.3
_MOST_MISSED = 0.9


def fitted(mesh: Mesh, points: Points) -> Mesh:
    """The mesh with a node near every wet point of a data set. It opens no passage that the mesh has closed."""
    reach = Reach.of(mesh, Waterways(points)) if mesh.follows_coast else None
    missed = reach.unserved(np.arange(len(points))) if reach else _outside_icosahedral(mesh, points)
    if len(missed) > _MOST_MISSED * len(points):
        raise outside_mesh(points, missed)
    if not missed.size:
        return mesh
    if reach:
        result = _completed(reach, missed, first_to_link=len(mesh))
    else:
        waters = [points] if mesh.water is None else [mesh.water, points]
        result = replace(icosahedral_mesh(refinement_of(mesh), *waters), water=mesh.water)
    log.info(f"Added {len(result) - len(mesh):,} mesh nodes for {len(missed):,} wet points that the mesh misses.")
    return result


def _outside_icosahedral(mesh: Mesh, points: Points) -> Int[np.ndarray, "missed"]:
    is_whole = len(mesh.faces) == 2 * len(mesh) - 4
    if is_whole or mesh.water is points:
        return np.empty(0, int)
    return np.flatnonzero(locate(points.vectors, mesh.vectors[mesh.faces])[1] < -ON_A_SIDE)


def with_narrows(mesh: Mesh, water: Points) -> Mesh:
    """The mesh with the inlets, channels and seas of its own coast that are too narrow for triangles."""
    reach = Reach.of(replace(mesh, water=water), Waterways(water))
    return _completed(reach, reach.unserved(np.arange(len(water))), first_to_link=0)


def _completed(reach: Reach, missed: Int[np.ndarray, "missed"], first_to_link: int) -> Mesh:
    while True:
        while missed.size:
            reach = _with_nodes(reach, _spread_out(reach, missed))
            missed = reach.unserved(missed)
        links, bends = _links(reach, first_to_link)
        if bends.size:
            reach = _with_nodes(reach, bends)
            continue
        # A new node may have displaced the only one that served a point from among its candidates.
        missed = reach.unserved(np.arange(len(reach.water.points) if reach.mesh.is_added.any() else 0))
        if not missed.size:
            return renumbered(replace(reach.mesh, links=np.concatenate([reach.mesh.links, links])))


def _local_sizes(reach: Reach, points: Int[np.ndarray, "point"]) -> Float[np.ndarray, "point"]:
    return reach.mesh.sizes[reach.nearest(points, 1)[:, 0]]


def _spread_out(reach: Reach, points: Int[np.ndarray, "point"]) -> Int[np.ndarray, "chosen"]:
    """Some of the points, a size apart, such that each of the others is within a size of one."""
    vectors, radii = reach.water.points.vectors[points], _local_sizes(reach, points) / EARTH_RADIUS_KM
    tree, is_free, chosen = KDTree(vectors), np.ones(len(points), bool), []
    for index in range(len(points)):
        if is_free[index]:
            chosen.append(index)
            is_free[tree.query_ball_point(vectors[index], radii[index])] = False
    return points[chosen]


def _with_nodes(reach: Reach, at: Int[np.ndarray, "point"]) -> Reach:
    mesh, points = reach.mesh, reach.water.points
    lat, lon = np.append(mesh.lat, points.lat[at]), np.append(mesh.lon, points.lon[at] % 360)
    larger = replace(mesh, lat=lat, lon=lon, sizes=np.append(mesh.sizes, _local_sizes(reach, at)))
    return Reach(larger, reach.water, np.append(reach.moorings, at), np.append(reach.offsets, np.zeros(len(at))))


def _links(reach: Reach, first_to_link: int) -> tuple[Int[np.ndarray, "link 2"], Int[np.ndarray, "bend"]]:
    """Nodes that are neighbours in the water but not in the mesh, and the wet points where such ways bend."""
    mesh, water, moorings, offsets = reach.mesh, reach.water, reach.moorings, reach.offsets
    by_offset = np.argsort(offsets, kind="stable")[: np.count_nonzero(offsets <= water.cell_km)]
    sources, first = np.unique(moorings[by_offset], return_index=True)
    found = neighbours(water.graph, sources)
    pairs = by_offset[first][np.searchsorted(sources, found.pairs)]
    short = mesh.graph(mesh.short_edges)
    # Away from the edge of the triangles, they lead wherever the water does.
    edge = KDTree(mesh.vectors[mesh.shore])
    farthest = found.lengths.max(initial=0) + 2 * water.cell_km + mesh.sizes.max()
    inset = EARTH_RADIUS_KM * edge.query(mesh.vectors, distance_upper_bound=farthest / EARTH_RADIUS_KM)[0]
    is_by_edge = inset[pairs].min(axis=1) <= mesh.lengths_km(pairs) + mesh.sizes[pairs].max(axis=1)
    needed = np.flatnonzero(is_by_edge & (pairs.max(axis=1) >= first_to_link))
    if needed.size:
        needed = needed[short[pairs[needed, 0], pairs[needed, 1]] == 0]
    limits = 2 * (found.lengths[needed] + mesh.sizes[pairs[needed]].max(axis=1))
    needed = needed[~are_within(short, reach.tree, pairs[needed, 0], pairs[needed, 1], limits)]
    is_bent = found.lengths[needed] > LINK_DETOUR * mesh.lengths_km(pairs[needed]) + water.cell_km
    bends = [
        waypoints(found.path(pair), water.graph, water.points.vectors, LINK_DETOUR)[1:-1]
        for pair in needed[is_bent].tolist()
    ]
    return pairs[needed], np.unique(np.concatenate([[], *bends])).astype(int)
