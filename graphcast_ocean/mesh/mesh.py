"""The one type that every kind of mesh yields."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from graphcast_ocean.geometry.sphere import lat_lon, unit_vectors, z_order


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles on the sphere, anticlockwise from outside, and the long-range edges that join their nodes."""

    lat: Float[np.ndarray, "node"]
    lon: Float[np.ndarray, "node"]
    faces: Int[np.ndarray, "face 3"]
    long_edges: Int[np.ndarray, "long 2"]

    def __len__(self) -> int:
        return len(self.lat)

    @cached_property
    def vectors(self) -> Float[np.ndarray, "node 3"]:
        return unit_vectors(self.lat, self.lon)

    @cached_property
    def sides(self) -> Int[np.ndarray, "side 2"]:
        return unique_sides(self.faces)[0]

    @property
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        """Sender and receiver of every edge, short and long, in both directions."""
        one_way = np.concatenate([self.sides, self.long_edges])
        return np.concatenate([one_way, one_way[:, ::-1]])

    @property
    def longest_side(self) -> float:
        return float(chords(self.vectors, self.sides).max())


def chords(vectors: Float[np.ndarray, "node 3"], pairs: Int[np.ndarray, "n 2"]) -> Float[np.ndarray, "n"]:
    return np.linalg.norm(vectors[pairs[:, 0]] - vectors[pairs[:, 1]], axis=-1)


def unique_sides(
    faces: Int[np.ndarray, "face 3"],
) -> tuple[Int[np.ndarray, "side 2"], Int[np.ndarray, "face 3"]]:
    """Each side once, and for each face the sides that start at its three corners."""
    following, nodes = np.roll(faces, -1, axis=1), int(faces.max()) + 1
    keys = np.minimum(faces, following).astype(np.int64) * nodes + np.maximum(faces, following)
    unique, side_of = np.unique(keys, return_inverse=True)
    return np.stack(np.divmod(unique, nodes), axis=1), side_of.reshape(faces.shape)


def compact_mesh(
    vectors: Float[np.ndarray, "node 3"],
    faces: Int[np.ndarray, "face 3"],
    long_edges: Int[np.ndarray, "long 2"],
) -> Mesh:
    """The mesh of the nodes that `faces` use, numbered along a space-filling curve."""
    used = np.unique(faces)
    lat, lon = lat_lon(vectors[used])
    order = z_order(np.rint((lat + 90) * 128).astype(int), np.rint(lon * 128).astype(int))
    number = np.full(len(vectors), -1)
    number[used[order]] = np.arange(len(used))
    long_edges = number[long_edges]
    return Mesh(lat[order], lon[order], number[faces], long_edges[(long_edges >= 0).all(axis=1)])
