"""Which triangle holds a point."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from graphcast_ocean.geometry.sphere import normalised

# Grids have points exactly on triangles' sides. Moving every point by a few millimetres, in a direction along
# which no side runs, settles those by a rule that depends neither on rounding nor on the numbering of the mesh.
_NUDGE = 1e-9 * np.array([0.3617, 0.5903, 0.7216])
_BLOCK = 1 << 15
# A point that the nudge takes no further than this out of a triangle is still in it.
ON_A_SIDE = 1e-8


def locate(
    points: Float[np.ndarray, "point 3"], corners: Float[np.ndarray, "face 3 3"]
) -> tuple[Int[np.ndarray, "point"], Float[np.ndarray, "point"]]:
    """The triangle around each point, and the point's distance from its nearest side.

    The distance is negative for a point outside the mesh, which is given a triangle close by.
    """
    inward = normalised(np.cross(corners, np.roll(corners, -1, axis=1)))
    centres = KDTree(normalised(corners.sum(axis=1)), balanced_tree=False)
    faces, margins = np.zeros(len(points), int), np.full(len(points), -np.inf)
    # The nearest centre nearly always belongs to the right triangle, so only the rest search further.
    for neighbours in (1, 4, 32):
        pending = np.flatnonzero(margins < 0)
        for block in np.array_split(pending, len(pending) // _BLOCK + 1):
            nudged = points[block] + _NUDGE
            candidates = centres.query(nudged, k=range(1, min(neighbours, len(corners)) + 1), workers=-1)[1]
            distances = np.einsum("pksx,px->spk", inward.take(candidates, axis=0), nudged)
            inside = np.minimum(np.minimum(distances[0], distances[1]), distances[2])
            best = np.arange(len(block)), inside.argmax(axis=1)
            faces[block], margins[block] = candidates[best], inside[best]
    return faces, margins
