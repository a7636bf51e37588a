"""What is done on the sphere to any triangulator's result."""

import numpy as np
from jaxtyping import Float, Int

from graphcast_ocean.geometry.sphere import normalised
from graphcast_ocean.mesh.mesh import boundary_nodes
from graphcast_ocean.mesh.quality import smallest_angles

# Degrees.
_GOOD_ANGLE, _SLIVER = 33, 10
# How far a node is tried in each round, in units of its shortest side.
_STEPS = (0.3, 0.2, 0.15, 0.1, 0.1, 0.05, 0.05, 0.03)
_TURNS = np.arange(8) * np.pi / 4


def cleaned(
    vectors: Float[np.ndarray, "node 3"], faces: Int[np.ndarray, "face 3"]
) -> tuple[Float[np.ndarray, "node 3"], Int[np.ndarray, "kept 3"]]:
    """Moves the inner nodes of poor triangles to where they are better, and drops slivers along the coast.

    A side that is straight in the plane is curved on the sphere, which can turn such a sliver inside out.
    """
    vectors, angles, is_fixed = vectors.copy(), smallest_angles(vectors[faces]), np.zeros(len(vectors), bool)
    is_fixed[boundary_nodes(faces)] = True
    for step in _STEPS:
        nodes = _apart(np.setdiff1d(faces[angles < _GOOD_ANGLE], np.flatnonzero(is_fixed)), faces)
        face, corner = np.nonzero(np.isin(faces, nodes))
        if face.size:
            rings = faces[face[:, None], (corner[:, None] + np.arange(3)) % 3]
            vectors[nodes] = _best_positions(vectors, nodes, rings, step)
            angles[face] = smallest_angles(vectors[faces[face]])
    return vectors, faces[(angles > 0) & ~((angles < _SLIVER) & is_fixed[faces].all(axis=1))]


def _apart(nodes: Int[np.ndarray, "n"], faces: Int[np.ndarray, "face 3"]) -> Int[np.ndarray, "chosen"]:
    """Some of the nodes, no two in one triangle, so that all of them can move at once."""
    rank = np.full(faces.max() + 1, -1)
    rank[nodes] = np.random.default_rng(len(nodes)).permutation(len(nodes))
    near = faces[(rank[faces] >= 0).any(axis=1)]
    return np.setdiff1d(nodes, near[rank[near] < rank[near].max(axis=1, keepdims=True)])


def _best_positions(
    vectors: Float[np.ndarray, "node 3"], nodes: Int[np.ndarray, "n"], rings: Int[np.ndarray, "face 3"], step: float
) -> Float[np.ndarray, "n 3"]:
    """`rings` are the triangles round the nodes, each starting at its node. A node's own place is among those tried."""
    owner, here = np.searchsorted(nodes, rings[:, 0]), vectors[nodes]
    spokes = vectors[rings[:, 1]] - vectors[rings[:, 0]]
    by_length = np.lexsort([np.linalg.norm(spokes, axis=1), owner])
    shortest = spokes[by_length[np.diff(owner[by_length], prepend=-1) > 0]]
    moves = np.cos(_TURNS)[:, None, None] * shortest + np.sin(_TURNS)[:, None, None] * np.cross(here, shortest)
    tried = np.concatenate([here[None], normalised(here + step * moves)])
    worst, corners = np.full(tried.shape[:2], np.inf), vectors[rings]
    for positions, angles in zip(tried, worst, strict=True):
        corners[:, 0] = positions[owner]
        np.minimum.at(angles, owner, smallest_angles(corners))
    return tried[worst.argmax(axis=0), np.arange(len(nodes))]
