"""The one type that every kind of mesh yields."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.paths import symmetric_graph
from graphcast_ocean.geometry.sphere import distance_km, lat_lon, unit_vectors, z_order

NODE_LIMIT = 10_000_000


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles on the sphere, anticlockwise from outside, and the long-range edges that join their nodes."""

    lat: Float[np.ndarray, "node"]
    lon: Float[np.ndarray, "node"]
    faces: Int[np.ndarray, "face 3"]
    long_edges: Int[np.ndarray, "long 2"]
    kind: Literal["icosahedral", "coastline", "imported"] = "icosahedral"
    links: Int[np.ndarray, "link 2"] = field(default_factory=lambda: np.empty((0, 2), int))
    """Short edges through water that has no triangles: to added nodes, and along narrow passages."""
    sizes: Float[np.ndarray, "node"] = field(default_factory=lambda: np.empty(0))
    """For a mesh that follows a coast, the length in kilometres that sides should have at each node."""
    water: Points | None = None
    """The mask that the mesh was made from, with its straits open."""
    left_out: Float[np.ndarray, "basin lat_lon_area"] = field(default_factory=lambda: np.empty((0, 3)))
    """Basins of the coast that were not meshed, with their areas in km², largest first."""

    def __len__(self) -> int:
        return len(self.lat)

    @property
    def follows_coast(self) -> bool:
        """Then no edge may join separate waters."""
        return self.kind != "icosahedral"

    @property
    def is_added(self) -> Bool[np.ndarray, "node"]:
        """Nodes in no triangle, which stand on wet points that the triangles miss."""
        return np.bincount(self.faces.ravel(), minlength=len(self)) == 0

    @property
    def shore(self) -> Int[np.ndarray, "shore"]:
        """Nodes that triangles do not surround."""
        return np.union1d(boundary_nodes(self.faces), np.flatnonzero(self.is_added))

    @cached_property
    def vectors(self) -> Float[np.ndarray, "node 3"]:
        return unit_vectors(self.lat, self.lon)

    @cached_property
    def sides(self) -> Int[np.ndarray, "side 2"]:
        return unique_sides(self.faces)[0]

    @property
    def short_edges(self) -> Int[np.ndarray, "short 2"]:
        return np.concatenate([self.sides, self.links])

    @property
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        """Sender and receiver of every edge, short and long, in both directions."""
        one_way = np.concatenate([self.short_edges, self.long_edges])
        return np.concatenate([one_way, one_way[:, ::-1]])

    @property
    def longest_side(self) -> float:
        return float(chords(self.vectors, self.sides).max())

    def lengths_km(self, pairs: Int[np.ndarray, "n 2"]) -> Float[np.ndarray, "n"]:
        return distance_km(self.vectors[pairs[:, 0]], self.vectors[pairs[:, 1]])

    def graph(self, pairs: Int[np.ndarray, "n 2"]) -> csr_array:
        return symmetric_graph(pairs, self.lengths_km(pairs), len(self))


def check_node_count(nodes: float, cause: str) -> None:
    if nodes > NODE_LIMIT:
        raise UserError(f"{cause} would make about {nodes:,.0f} nodes; the limit is {NODE_LIMIT:,}.")


def outside_mesh(points: Points, outside: Int[np.ndarray, "outside"]) -> UserError:
    return UserError(
        f"{outside.size:,} wet points lie outside the mesh, such as latitude {points.lat[outside[0]]:g}, "
        f"longitude {points.lon[outside[0]]:g}.\nUse a mesh that covers the data."
    )


def chords(vectors: Float[np.ndarray, "node 3"], pairs: Int[np.ndarray, "n 2"]) -> Float[np.ndarray, "n"]:
    return np.linalg.norm(vectors[pairs[:, 0]] - vectors[pairs[:, 1]], axis=-1)


def unique_sides(
    faces: Int[np.ndarray, "face 3"],
) -> tuple[Int[np.ndarray, "side 2"], Int[np.ndarray, "face 3"]]:
    """Each side once, and for each face the sides that start at its three corners."""
    following, nodes = np.roll(faces, -1, axis=1), int(faces.max(initial=0)) + 1
    keys = np.minimum(faces, following).astype(np.int64) * nodes + np.maximum(faces, following)
    unique, side_of = np.unique(keys, return_inverse=True)
    return np.stack(np.divmod(unique, nodes), axis=1), side_of.reshape(faces.shape)


def boundary_nodes(faces: Int[np.ndarray, "face 3"]) -> Int[np.ndarray, "boundary"]:
    sides, side_of = unique_sides(faces)
    return np.unique(sides[np.bincount(side_of.ravel()) == 1])


def compact_mesh(
    vectors: Float[np.ndarray, "node 3"],
    faces: Int[np.ndarray, "face 3"],
    long_edges: Int[np.ndarray, "long 2"],
) -> Mesh:
    """The mesh of the nodes that `faces` use, numbered along a space-filling curve."""
    used = np.unique(faces)
    lat, lon = lat_lon(vectors[used])
    order = _curve_order(lat, lon)
    number = np.full(len(vectors), -1)
    number[used[order]] = np.arange(len(used))
    long_edges = number[long_edges]
    return Mesh(lat[order], lon[order], number[faces], long_edges[(long_edges >= 0).all(axis=1)])


def renumbered(mesh: Mesh) -> Mesh:
    """A mesh that follows a coast, with all its nodes along the space-filling curve again."""
    order = _curve_order(mesh.lat, mesh.lon)
    number = np.argsort(order)
    per_node = {name: getattr(mesh, name)[order] for name in ("lat", "lon", "sizes")}
    return replace(mesh, **per_node, **{name: number[getattr(mesh, name)] for name in ("faces", "links", "long_edges")})


def _curve_order(lat: Float[np.ndarray, "node"], lon: Float[np.ndarray, "node"]) -> Int[np.ndarray, "node"]:
    return z_order(np.rint((lat + 90) * 128).astype(int), np.rint(lon % 360 * 128).astype(int))
