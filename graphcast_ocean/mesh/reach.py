"""Which nodes of a mesh a wet point can reach through the water of its own mask."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.geometry.sphere import arc_km, distance_km
from graphcast_ocean.geometry.water import Waterways
from graphcast_ocean.mesh.mesh import Mesh

# A pair is joined if the way through the water is at most this many times its distance, and this many cells more.
_DETOUR, _SPARE_CELLS = 1.9, 1.5
_FARTHEST_IN_SIZES = 2
CANDIDATES = 8


@dataclass(frozen=True, eq=False)
class Reach:
    mesh: Mesh
    water: Waterways
    moorings: Int[np.ndarray, "node"]
    """The wet point at which each node enters the water."""
    offsets: Float[np.ndarray, "node"]
    """Kilometres from each node to its mooring; infinite if it has none."""

    @classmethod
    def of(cls, mesh: Mesh, water: Waterways) -> Self:
        """A node moors at the nearest wet point, unless that is across an isthmus, as it may be with another coast.

        So by the shore it must be in the same water as the node's nearest neighbour in the open sea.
        """
        chords, moorings = water.tree.query(mesh.vectors)
        offsets, wet = arc_km(chords), Raster(water.points.grid, water.points.wet.astype(np.float32), 0)
        in_open_sea = (wet.at(mesh.lat, mesh.lon) > 0.999) & ~mesh.is_added
        if in_open_sea.any():
            sides, starts = mesh.graph(mesh.sides), np.flatnonzero(in_open_sea)
            way, _, start = dijkstra(sides, indices=starts, min_only=True, return_predecessors=True)
            doubtful = np.flatnonzero(~in_open_sea & (way <= 2 * (water.cell_km + mesh.sizes)))
            limits = 3 * (way[doubtful] + np.minimum(offsets[doubtful], way[doubtful]) + water.cell_km)
            is_same_water = water.joins(moorings[start[doubtful]], moorings[doubtful], limits)
            offsets[doubtful[~is_same_water]] = np.inf
        return cls(mesh, water, moorings, offsets)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.mesh.vectors)

    def distances(self, points: Int[np.ndarray, "*n"], nodes: Int[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        return distance_km(self.water.points.vectors.take(points, axis=0), self.mesh.vectors.take(nodes, axis=0))

    def joins(self, points: Int[np.ndarray, "pair"], nodes: Int[np.ndarray, "pair"]) -> Bool[np.ndarray, "pair"]:
        distances, moorings, offsets = self.distances(points, nodes), self.moorings, self.offsets
        # Most pairs lie in a disc of open water round the node, and need no search.
        joined = (distances < self._clearance(nodes) - offsets[nodes]) & (
            offsets[nodes] < _SPARE_CELLS / 2 * self.water.cell_km
        )
        points, nodes = points[~joined], nodes[~joined]
        limits = _DETOUR * distances[~joined] + _SPARE_CELLS * self.water.cell_km - offsets[nodes]
        joined[~joined] = self.water.joins(moorings[nodes], points, limits)
        return joined

    def are_apart(self, pairs: Int[np.ndarray, "pair 2"]) -> Bool[np.ndarray, "pair"]:
        """Whether the mask has land between two nodes. It says nothing about a node that is far from its water."""
        lengths, offsets = self.mesh.lengths_km(pairs), self.offsets[pairs].sum(axis=1)
        is_open = lengths + offsets < self._clearance(pairs.ravel()).reshape(-1, 2).sum(axis=1)
        apart = ~(is_open & (offsets < self.water.cell_km)) & (offsets < lengths + 2 * self.water.cell_km)
        limits = _DETOUR * lengths + _SPARE_CELLS * self.water.cell_km - offsets
        apart[apart] = ~self.water.joins(self.moorings[pairs[apart, 0]], self.moorings[pairs[apart, 1]], limits[apart])
        return apart

    def _clearance(self, nodes: Int[np.ndarray, "pair"]) -> Float[np.ndarray, "pair"]:
        asked, clearance = np.flatnonzero(np.bincount(nodes)), np.zeros(len(self.mesh))
        clearance[asked] = self.water.clearance(self.moorings[asked])
        return clearance[nodes]

    def nearest(self, points: Int[np.ndarray, "point"], count: int) -> Int[np.ndarray, "point count"]:
        ranks = range(1, min(count, len(self.mesh)) + 1)
        return self.tree.query(self.water.points.vectors[points], k=ranks)[1]

    def serves(
        self, points: Int[np.ndarray, "point"], nodes: Int[np.ndarray, "point slot"], nearest: Int[np.ndarray, "point"]
    ) -> Bool[np.ndarray, "point slot"]:
        """Whether a point may be decoded from a node: one that it can reach, within two local sizes."""
        local = np.minimum(self.mesh.sizes[nodes], self.mesh.sizes[nearest, None])
        serves = self.distances(points[:, None], nodes) <= _FARTHEST_IN_SIZES * local
        serves[serves] = self.joins(points[np.nonzero(serves)[0]], nodes[serves])
        return serves

    def unserved(self, points: Int[np.ndarray, "point"]) -> Int[np.ndarray, "unserved"]:
        # The nearest node nearly always serves, so only the rest look further.
        for count in (1, CANDIDATES):
            nodes = self.nearest(points, count)
            points = points[~self.serves(points, nodes, nodes[:, 0]).any(axis=1)]
        return points
