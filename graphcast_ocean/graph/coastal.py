"""Encoder and decoder edges for a mesh that follows a coast: local in size, and never between separate waters."""

from itertools import chain

import numpy as np
from jaxtyping import Int

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM
from graphcast_ocean.geometry.water import Waterways
from graphcast_ocean.mesh.locate import locate
from graphcast_ocean.mesh.mesh import Mesh, outside_mesh
from graphcast_ocean.mesh.reach import CANDIDATES, Reach


def pairs_through_water(
    mesh: Mesh, points: Points, encoder_radius: float
) -> tuple[Int[np.ndarray, "edge"], Int[np.ndarray, "edge"], Int[np.ndarray, "point 3"]]:
    """The encoder's points and nodes, sorted; and the three nodes that each point is decoded from."""
    reach = Reach.of(mesh, Waterways(points))
    decoding = _decoding_nodes(reach)
    near_points, near_nodes = _within_radius(reach, encoder_radius)
    # A point that no node's radius takes in is encoded into the nearest node that it is decoded from.
    missed = np.flatnonzero(np.bincount(near_points, minlength=len(points)) == 0)
    nearest = decoding[missed, reach.distances(missed[:, None], decoding[missed]).argmin(axis=1)]
    keys = np.concatenate([near_points * len(mesh) + near_nodes, missed * len(mesh) + nearest])
    senders, receivers = np.divmod(np.sort(keys), len(mesh))
    return senders, receivers, decoding


def _within_radius(reach: Reach, radius: float) -> tuple[Int[np.ndarray, "edge"], Int[np.ndarray, "edge"]]:
    mesh = reach.mesh
    longest = np.where(mesh.is_added, mesh.sizes, 0)
    np.maximum.at(longest, mesh.sides, mesh.lengths_km(mesh.sides)[:, None])
    found = reach.water.tree.query_ball_point(mesh.vectors, radius * longest / EARTH_RADIUS_KM, return_sorted=False)
    nodes = np.arange(len(mesh)).repeat([len(near) for near in found])
    points = np.fromiter(chain.from_iterable(found), int, len(nodes))
    joined = reach.joins(points, nodes)
    return points[joined], nodes[joined]


def _decoding_nodes(reach: Reach) -> Int[np.ndarray, "point 3"]:
    """The corners of the point's triangle; failing that the nearest nodes that serve, repeated if there are few."""
    mesh, points = reach.mesh, reach.water.points
    everyone = np.arange(len(points))
    faces, margins = locate(points.vectors, mesh.vectors[mesh.faces])
    nodes = mesh.faces[faces].astype(int)
    is_settled = margins >= 0
    inside = everyone[is_settled]
    is_settled[inside] = reach.serves(inside, nodes[inside], reach.nearest(inside, 1)[:, 0]).all(axis=1)
    rest = everyone[~is_settled]
    candidates = reach.nearest(rest, CANDIDATES)
    serves = reach.serves(rest, candidates, candidates[:, 0])
    counts = serves.sum(axis=1, keepdims=True)
    if not counts.all():
        raise outside_mesh(points, rest[counts[:, 0] == 0])
    slots = np.take_along_axis(np.argsort(~serves, axis=1, kind="stable"), np.arange(3) % counts, axis=1)
    nodes[rest] = np.take_along_axis(candidates, slots, axis=1)
    return nodes
