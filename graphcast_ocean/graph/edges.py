"""The encoder's, processor's and decoder's edges as plain lists, with their features."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.graph.coastal import pairs_through_water
from graphcast_ocean.mesh.locate import ON_A_SIDE, locate
from graphcast_ocean.mesh.mesh import Mesh, outside_mesh
from graphcast_ocean.settings import Settings

_BLOCK = 1 << 14


class EdgeRules(Settings):
    """How a model joins grid and mesh. Its weights are only meaningful under the rules they learnt with."""

    encoder_radius: float = 0.6
    """In units of the longest side of the mesh; if that follows a coast, of the longest side at each node."""
    deepmind_ties: bool = False
    """Settle points on a triangle's side as DeepMind's code does."""
    encoder_scale: float | None = None
    """What the features of each edge set are divided by; by default its longest edge."""
    processor_scale: float | None = None
    decoder_scale: float | None = None


class Edges(NamedTuple):
    senders: Int[np.ndarray, "edge"]
    receivers: Int[np.ndarray, "edge"]
    features: Float[np.ndarray, "edge 4"]
    scale: float


class EdgeLists(NamedTuple):
    encoder: Edges
    processor: Edges
    decoder: Edges
    """Three edges for each point, in the order of the points."""

    @property
    def scales(self) -> dict[str, float]:
        return {f"{name}_scale": edges.scale for name, edges in zip(self._fields, self, strict=True)}


def connect(mesh: Mesh, points: Points, rules: EdgeRules) -> EdgeLists:
    if mesh.follows_coast:
        near_points, near_nodes, corners = pairs_through_water(mesh, points, rules.encoder_radius)
    else:
        corners = mesh.faces[_decoder_faces(mesh, points, rules.deepmind_ties)]
        near_points, near_nodes = _encoder_pairs(mesh, points, rules.encoder_radius * mesh.longest_side)
    senders, receivers = mesh.edges.T
    return EdgeLists(
        with_features(near_points, near_nodes, points, mesh, rules.encoder_scale),
        with_features(senders, receivers, mesh, mesh, rules.processor_scale),
        with_features(corners.ravel(), np.arange(len(points)).repeat(3), mesh, points, rules.decoder_scale),
    )


def node_features(nodes: Mesh | Points) -> Float[np.ndarray, "node 3"]:
    lon = np.deg2rad(nodes.lon)
    return np.stack([nodes.vectors[:, 2], np.cos(lon), np.sin(lon)], axis=-1, dtype=np.float32)


def _encoder_pairs(
    mesh: Mesh, points: Points, radius: float
) -> tuple[Int[np.ndarray, "edge"], Int[np.ndarray, "edge"]]:
    point_tree = KDTree(points.vectors, leafsize=32, balanced_tree=False, compact_nodes=False)
    pairs = point_tree.sparse_distance_matrix(KDTree(mesh.vectors), radius, output_type="ndarray")
    # Sorted, because the order of a sum decides its rounding and the tree's order is SciPy's to change.
    return np.divmod(np.sort(pairs["i"] * len(mesh) + pairs["j"]), len(mesh))


def _decoder_faces(mesh: Mesh, points: Points, deepmind_ties: bool) -> Int[np.ndarray, "point"]:
    faces, margins = locate(points.vectors, mesh.vectors[mesh.faces])
    if (outside := np.flatnonzero(margins < -ON_A_SIDE)).size:
        raise outside_mesh(points, outside)
    if deepmind_ties:
        import trimesh

        # The closest flat triangle differs from the one overhead within about side³ of a side, and trimesh
        # takes squared distances that agree to 1e-8 for a tie.
        doubtful = np.flatnonzero(margins < mesh.longest_side**3 / 4 + 2e-4)
        surface = trimesh.Trimesh(mesh.vectors.astype(np.float32), mesh.faces, process=False)
        if doubtful.size:
            faces[doubtful] = trimesh.proximity.closest_point(surface, points.vectors[doubtful].astype(np.float32))[2]
    return faces


def with_features(
    senders: Int[np.ndarray, "edge"],
    receivers: Int[np.ndarray, "edge"],
    sending: Mesh | Points,
    receiving: Mesh | Points,
    scale: float | None,
) -> Edges:
    """Features are the length of sender − receiver, and its upward, eastward and northward parts."""
    lon = np.deg2rad(receiving.lon)
    frames = np.stack([np.cos(lon), np.sin(lon), np.cos(np.deg2rad(receiving.lat)), receiving.vectors[:, 2]])
    features = np.empty((len(senders), 4), np.float32)
    # In blocks that stay in the processor's cache.
    for start in range(0, len(senders), _BLOCK):
        block = slice(start, start + _BLOCK)
        x, y, z = sending.vectors.take(senders[block], axis=0).T
        cos_lon, sin_lon, cos_lat, sin_lat = frames.take(receivers[block], axis=1)
        outward, east = x * cos_lon + y * sin_lon, y * cos_lon - x * sin_lon
        up, north = outward * cos_lat + z * sin_lat - 1, z * cos_lat - outward * sin_lat
        np.stack([np.sqrt(up**2 + east**2 + north**2), up, east, north], axis=-1, out=features[block])
    scale = scale or float(features[:, 0].max()) or 1.0
    features /= scale
    return Edges(senders, receivers, features, scale)
