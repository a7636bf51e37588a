"""A mask as a body of water: its basins, its coast, and the ways through it.

Cells that touch only at a corner are separate waters, as they are in an ocean model.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from contourpy import contour_generator
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.paths import are_within, symmetric_graph
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.geometry.sphere import KM_PER_DEGREE, arc_km, distance_km

# Earth radii.
_FAR_FROM_SHORE = 0.15
_STEPS = [(up, east) for up in (-1, 0, 1) for east in (-1, 0, 1) if up or east]
_DIRECTION = np.array([[0, 1, 2], [3, -1, 4], [5, 6, 7]])


def regions(grid: Grid, mask: Bool[np.ndarray, "lat lon"], corners: bool = False) -> Int[np.ndarray, "lat lon"]:
    """Numbers the connected parts of a mask from 1, across the seam too. With `corners`, touching there connects."""
    columns = np.arange(len(grid.lon) + grid.is_periodic) % len(grid.lon)
    labels, count = ndimage.label(mask[:, columns], np.ones((3, 3)) if corners else None)
    if not grid.is_periodic:
        return labels
    seam = symmetric_graph(labels[:, [0, -1]], np.ones(len(labels)), count + 1)
    return connected_components(seam)[1][labels[:, :-1]]


def coast_segments(water: Points, open_edges: bool) -> Float[np.ndarray, "segment 2 lat_lon"]:
    """The line halfway between wet and dry centres, in no order; with `open_edges`, along the grid's edges too."""
    lat, lon, wet = Raster(water.grid, water.wet, 0 if open_edges else None).padded
    first = int(water.grid.is_periodic)
    # Just above a half, so that land wins where wet and dry cells alternate round a corner.
    lines = contour_generator(lon[first:], lat, wet[:, first:].astype(float)).lines(0.5 + 1e-9)
    segments = [np.stack([line[:-1, ::-1], line[1:, ::-1]], axis=1) for line in map(np.asarray, lines)]
    return np.concatenate([np.empty((0, 2, 2)), *segments]).clip([-90, -np.inf], [90, np.inf])


def inside_coast(water: Points, lat: Float[np.ndarray, "n"], lon: Float[np.ndarray, "n"]) -> Bool[np.ndarray, "n"]:
    """Whether each position is on the wet side of `coast_segments`, which cut the corners off cells."""
    mask = Raster(water.grid, water.wet, 0)
    wet, position = mask.padded[2], np.stack(mask.position(lat, lon))
    row, column = nearest = np.rint(position).astype(int)
    other_row, other_column = nearest + np.sign(position - nearest).astype(int)
    own, opposite = wet[row, column], wet[other_row, other_column]
    beside = wet[other_row, column].astype(int) + wet[row, other_column]
    in_corner = np.abs(position - nearest).sum(axis=0) > 0.5
    return np.where(in_corner, np.where(own, beside > 0, (beside == 2) & opposite), own)


def along(
    segments: Float[np.ndarray, "segment 2 lat_lon"], spacing_km: Float[np.ndarray, "segment"] | float
) -> tuple[Float[np.ndarray, "n"], Float[np.ndarray, "n"]]:
    """Positions no more than `spacing_km` apart, and at least one on each segment."""
    start, change = segments[:, 0], segments[:, 1] - segments[:, 0]
    lengths = KM_PER_DEGREE * np.hypot(change[:, 0], change[:, 1] * np.cos(np.deg2rad(start[:, 0] + change[:, 0] / 2)))
    counts = np.ceil(lengths / spacing_km).astype(int).clip(1)
    segment = np.arange(len(segments)).repeat(counts)
    fraction = (np.arange(len(segment)) - (np.cumsum(counts) - counts)[segment] + 0.5) / counts[segment]
    lat, lon = (start[segment] + fraction[:, None] * change[segment]).T
    return lat, lon


@dataclass(frozen=True, eq=False)
class Waterways:
    """The wet points as a graph, each joined to those around it."""

    points: Points

    @property
    def cell_km(self) -> float:
        return self.points.grid.spacing * KM_PER_DEGREE

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points.vectors, leafsize=32, balanced_tree=False, compact_nodes=False)

    @cached_property
    def _around(self) -> Int[np.ndarray, "point 8"]:
        """−1 where there is no way."""
        points = self.points
        numbers = Raster(points.grid, points.unpack(np.arange(len(points), dtype=np.int32), -1), -1).padded[2]
        rows, columns = points.rows + 1, points.columns + 1
        at = {(up, east): numbers[rows + up, columns + east] for up, east in _STEPS}
        for up, east in _STEPS:
            if up and east:
                at[up, east][(at[up, 0] < 0) & (at[0, east] < 0)] = -1
        # The cells of a row on a pole are all one place.
        for row in np.flatnonzero(np.abs(points.grid.lat) == 90):
            ring = np.flatnonzero(points.rows == row)
            at[0, 1][ring], at[0, -1][ring] = np.roll(ring, 1), np.roll(ring, -1)
        return np.stack(list(at.values()), axis=1)

    @cached_property
    def graph(self) -> csr_array:
        around, vectors = self._around, self.points.vectors
        lengths = np.stack([distance_km(vectors, vectors.take(others, axis=0)) for others in around.T], axis=1)
        starts = np.concatenate([[0], np.cumsum((around >= 0).sum(axis=1))]).astype(np.int32)
        return csr_array((lengths[around >= 0], around[around >= 0], starts), shape=(len(around),) * 2)

    def joins(
        self, starts: Int[np.ndarray, "pair"], ends: Int[np.ndarray, "pair"], limits: Float[np.ndarray, "pair"]
    ) -> Bool[np.ndarray, "pair"]:
        """Whether a way through the water no longer than its limit joins each pair of points."""
        joined = self._walk(starts, ends) <= limits
        joined[~joined] = self._walk(ends[~joined], starts[~joined]) <= limits[~joined]
        joined[~joined] = are_within(self.graph, self.tree, starts[~joined], ends[~joined], limits[~joined])
        return joined

    def _walk(self, starts: Int[np.ndarray, "pair"], ends: Int[np.ndarray, "pair"]) -> Float[np.ndarray, "pair"]:
        """Kilometres to go if every step is towards the end; infinite if that runs aground. It spares most searches."""
        points, width = self.points, len(self.points.grid.lon)
        here, way, walking = starts.copy(), np.zeros(len(starts)), np.flatnonzero(starts != ends)
        while walking.size:
            at, to = here[walking], ends[walking]
            up, east = np.sign(points.rows[to] - points.rows[at]), points.columns[to] - points.columns[at]
            east = np.sign((east + width // 2) % width - width // 2 if points.grid.is_periodic else east)
            # Along a pole a step may skip columns, and so pass the end for ever.
            east[np.abs(points.grid.lat[points.rows[at]]) == 90] = 0
            step = np.full(len(at), -1)
            for rows, columns in ((0, east), (up, 0), (up, east)):
                direction = _DIRECTION[rows + 1, columns + 1]
                tried = self._around[at, direction]
                step = np.where((direction >= 0) & (tried >= 0), tried, step)
            way[walking] += np.where(step >= 0, distance_km(points.vectors[at], points.vectors[step]), np.inf)
            here[walking] = step
            walking = walking[(step >= 0) & (step != to)]
        return way

    @cached_property
    def _shore(self) -> KDTree:
        return KDTree(self.points.vectors[(self._around < 0).any(axis=1)], balanced_tree=False, compact_nodes=False)

    def clearance(self, points: Int[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
        """Kilometres around each point that are surely all water, up to a bound that keeps the search short."""
        chords = self._shore.query(self.points.vectors[points], distance_upper_bound=_FAR_FROM_SHORE)[0]
        return arc_km(np.minimum(chords, _FAR_FROM_SHORE))
