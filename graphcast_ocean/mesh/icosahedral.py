"""GraphCast's icosahedral multi-mesh: whole, or only where there are wet points."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import ConvexHull, KDTree

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.sphere import KM_PER_DEGREE, lat_lon, normalised, unit_vectors
from graphcast_ocean.mesh.locate import locate
from graphcast_ocean.mesh.mesh import Mesh, check_node_count, chords, compact_mesh, unique_sides

# Degrees, before any refinement: the mean side at refinement r is close to this over 2 ** r.
MEAN_SIDE = 69.2


def icosahedral_mesh(refinement: int, *waters: Points) -> Mesh:
    """The multi-mesh. With `waters`, only the nodes connected to a wet point and the triangles that touch them."""
    share = max((wet.area.sum() / (4 * np.pi) for wet in waters), default=1)
    check_node_count(10 * 4**refinement * share, f"mesh.refinement = {refinement}")
    vectors, faces = _icosahedron()
    long_edges = [np.empty((0, 2), int)]
    trees = [(KDTree(wet.vectors, balanced_tree=False), np.deg2rad(wet.grid.spacing)) for wet in waters]
    for _ in range(refinement):
        if waters:
            faces = faces[np.any([_within_reach(vectors, faces, *tree) for tree in trees], axis=0)]
        sides, side_of = unique_sides(faces)
        long_edges.append(sides)
        faces = _split(faces, len(vectors) + side_of)
        vectors = np.concatenate([vectors, normalised(vectors[sides].sum(axis=1))])
    if waters:
        is_connected = np.any([_connected_nodes(vectors, faces, wet) for wet in waters], axis=0)
        faces = faces[is_connected[faces].any(axis=1)]
    return compact_mesh(vectors, faces, np.concatenate(long_edges))


def refinement_of(mesh: Mesh) -> int:
    return round(np.log2(MEAN_SIDE * KM_PER_DEGREE / mesh.lengths_km(mesh.sides).mean()))


def _icosahedron() -> tuple[Float[np.ndarray, "12 3"], Int[np.ndarray, "20 3"]]:
    """With a face on each pole, as DeepMind's checkpoints expect."""
    high, low = np.rad2deg(np.arcsin(np.sqrt((5 + np.array([2, -2]) * np.sqrt(5)) / 15)))
    lat = np.repeat([high, low, -low, -high], 3)
    lon = np.tile([0.0, 120, 240, 60, 180, 300], 2)
    vectors = unit_vectors(lat, lon)
    faces = ConvexHull(vectors).simplices.astype(int)
    clockwise = np.linalg.det(vectors[faces]) < 0
    return vectors, np.where(clockwise[:, None], faces[:, ::-1], faces)


def _split(faces: Int[np.ndarray, "face 3"], midpoints: Int[np.ndarray, "face 3"]) -> Int[np.ndarray, "4*face 3"]:
    corners = np.stack([faces, midpoints, np.roll(midpoints, 1, axis=1)], axis=-1)
    return np.concatenate([corners, midpoints[:, None]], axis=1).reshape(-1, 3)


def _within_reach(
    vectors: Float[np.ndarray, "node 3"], faces: Int[np.ndarray, "face 3"], wet: KDTree, cell_size: float
) -> Bool[np.ndarray, "face"]:
    """Triangles that may have a part in the final mesh. Dropping the rest early lets a small basin go deep."""
    reach = 2.5 * chords(vectors, faces[:, :2]).max() + 2 * cell_size
    return np.isfinite(wet.query(normalised(vectors[faces].sum(axis=1)), distance_upper_bound=reach)[0])


def _connected_nodes(
    vectors: Float[np.ndarray, "node 3"], faces: Int[np.ndarray, "face 3"], wet: Points
) -> Bool[np.ndarray, "node"]:
    # Nodes inside a wet cell count too, or a mesh finer than the grid would fall into islands.
    cells = wet.grid.cells_at(*lat_lon(vectors))
    connected = (cells >= 0) & wet.wet.ravel()[cells]
    connected[faces[locate(wet.vectors, vectors[faces])[0]]] = True
    return connected
