"""Meshes for other programs: Gmsh's format, and GeoPackage."""

import errno
from pathlib import Path

import numpy as np
import shapely
from jaxtyping import Float, Int, Shaped

from graphcast_ocean.files import written_whole
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM, wrapped
from graphcast_ocean.mesh.extras import gmsh_session, optional
from graphcast_ocean.mesh.gis import layers_of
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.quality import basins, face_sizes, smallest_angles
from graphcast_ocean.mesh.ugrid import is_saved_mesh

_LINE, _TRIANGLE = 1, 2
_SURFACE = "graphcast_ocean"


def is_own_file(path: Path) -> bool:
    """Whether this library wrote it: a data set, a coastline or somebody's own mesh may have the same suffix."""
    if path.suffix == ".msh":
        with path.open("rb") as file:
            return f'"{_SURFACE}"'.encode() in file.read(1000)
    if path.suffix == ".gpkg":
        return set(layers_of(str(path))) == {"triangles", "nodes", "links", "long_range"}
    return is_saved_mesh(path)


def save_msh(mesh: Mesh, path: Path) -> None:
    """On a sphere, in metres. Links and long-range edges are lines, in physical groups of those names."""
    with gmsh_session({"Mesh.MshFileVersion": 4.1, "Mesh.Binary": 0}) as gmsh, written_whole(path) as draft:
        parts = [
            (2, _SURFACE, _TRIANGLE, mesh.faces),
            (1, "links", _LINE, mesh.links),
            (1, "long_range", _LINE, mesh.long_edges),
        ]
        for dimension, name, kind, elements in parts:
            if len(elements):
                entity = gmsh.model.addDiscreteEntity(dimension)
                if kind == _TRIANGLE:
                    metres = mesh.vectors.ravel() * EARTH_RADIUS_KM * 1000
                    gmsh.model.mesh.addNodes(dimension, entity, np.arange(len(mesh)) + 1, metres)
                gmsh.model.mesh.addElementsByType(entity, kind, [], elements.ravel() + 1)
                gmsh.model.addPhysicalGroup(dimension, [entity], name=name)
        gmsh.write(str(draft))
        # Gmsh does not check its writes.
        with draft.open("rb") as file:
            file.seek(max(0, draft.stat().st_size - 32))
            if not file.read().rstrip().endswith(b"$EndElements"):
                raise OSError(errno.ENOSPC, "Gmsh's file is cut short")


def save_geopackage(mesh: Mesh, path: Path) -> None:
    """Layers in longitude and latitude. A shape on the date line runs on past ±180° rather than round the world."""
    nodes = np.arange(len(mesh))
    angles = smallest_angles(mesh.vectors[mesh.faces])
    layers = {
        "triangles": ("Polygon", _triangles(mesh), {"size_km": face_sizes(mesh), "smallest_angle": angles}),
        "nodes": ("Point", shapely.points(wrapped(mesh.lon), mesh.lat), {"node": nodes, "basin": basins(mesh)}),
    }
    for name, pairs in (("links", mesh.links), ("long_range", mesh.long_edges)):
        columns = {"first": pairs[:, 0], "second": pairs[:, 1], "length_km": mesh.lengths_km(pairs)}
        layers[name] = "LineString", shapely.linestrings(unwrapped(mesh, pairs)), columns
    write = optional("pyogrio.raw").write
    with written_whole(path) as draft:
        for name, (kind, shapes, columns) in layers.items():
            about = {"layer": name, "driver": "GPKG", "geometry_type": kind, "crs": "EPSG:4326"}
            try:
                write(draft, shapely.to_wkb(shapes), list(columns.values()), list(columns), **about)
            except RuntimeError as error:  # SQLite has given back its space by now, so the disk no longer looks full.
                raise OSError(f"Cannot write {path} ({str(error)[:200]}). Perhaps the disk is full.") from error


def unwrapped(mesh: Mesh, shapes: Int[np.ndarray, "shape corner"]) -> Float[np.ndarray, "shape corner lon_lat"]:
    """Each corner within half a turn of its shape's first."""
    lon = mesh.lon[shapes]
    return np.stack([wrapped(lon[:, :1]) + wrapped(lon - lon[:, :1]), mesh.lat[shapes]], axis=-1)


def _triangles(mesh: Mesh) -> Shaped[np.ndarray, "face"]:
    corners = unwrapped(mesh, mesh.faces)
    shapes = shapely.polygons(corners)
    # A triangle round a pole is a cap on the map.
    for face in np.flatnonzero(np.ptp(corners[..., 0], axis=1) > 180):
        rim = corners[face, np.argsort(corners[face, :, 0])]
        (west, lat), pole = rim[0], np.sign(rim[0, 1]) * 90
        shapes[face] = shapely.Polygon([*rim, (west + 360, lat), (west + 360, pole), (west, pole)])
    return shapes
