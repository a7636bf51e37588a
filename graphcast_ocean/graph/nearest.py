"""The Graph UNet's inner grid, and the edges between it and the data's points."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.graph.edges import with_features
from graphcast_ocean.graph.tables import RowTable, row_table

NEIGHBOURS = 4
# In cells. A lake that only one of two grids resolves must not give features far outside those of training.
_FARTHEST = 3.0
_MOST_CELLS = 1 << 26


class Nearest(NamedTuple):
    """Each receiver's nearest senders."""

    features: Float[np.ndarray, "receiver neighbour 4"]
    senders: RowTable


def inner_points(points: Points, spacing: float) -> Points:
    """Cells of `spacing` degrees over the same region, wet where they hold a wet point or lie in a wet cell."""
    if abs(points.grid.spacing / spacing - 1) < 0.01:
        return points
    grid = Grid.covering(*points.grid.box, spacing, _MOST_CELLS)
    wet = np.append(points.wet.ravel(), False)[points.grid.cells_at(*(axis.ravel() for axis in grid.centres))]
    cells = grid.cells_at(points.lat.clip(-89.999, 89.999), points.lon)
    wet[cells[cells >= 0]] = True
    return Points(grid, wet.reshape(grid.shape))


def nearest_edges(sending: Points, receiving: Points, spacing: float) -> Nearest:
    ranks = np.arange(1, min(NEIGHBOURS, len(sending)) + 1)
    senders = KDTree(sending.vectors).query(receiving.vectors, ranks)[1].ravel()
    receivers = np.arange(len(receiving)).repeat(len(ranks))
    features = with_features(senders, receivers, sending, receiving, np.deg2rad(spacing)).features
    features /= np.maximum(1, features[:, :1] / _FARTHEST)
    return Nearest(features.reshape(len(receiving), -1, 4), row_table(senders, len(sending)))
