"""Other people's meshes, in UGRID or Gmsh format."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from jaxtyping import Float, Int

from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.sphere import normalised, unit_vectors
from graphcast_ocean.mesh.extras import gmsh_session
from graphcast_ocean.mesh.gis import to_lon_lat
from graphcast_ocean.mesh.mesh import Mesh, check_node_count, compact_mesh
from graphcast_ocean.mesh.triangulators import triangles_of
from graphcast_ocean.mesh.ugrid import is_saved_mesh, load_mesh, open_netcdf, topology_of

Surface = tuple[Float[np.ndarray, "node 3"], Int[np.ndarray, "face 3"]]


def read_mesh(path: Path, crs: str | None = None) -> Mesh:
    if not is_saved_mesh(path):
        return _imported(path, crs)
    if crs:
        raise UserError(f"mesh.crs does not apply to {path}, which is in latitude and longitude.")
    return load_mesh(path)


def _imported(path: Path, crs: str | None) -> Mesh:
    """Its triangles alone, taken to follow a coast. The size at a node is the mean of its sides."""
    vectors, faces = (_read_msh if path.suffix.lower() == ".msh" else _read_ugrid)(path, crs)
    if not len(faces) or faces.min() < 0 or faces.max() >= len(vectors) or not np.isfinite(vectors[faces]).all():
        raise UserError(f"{path} has no faces, or faces whose nodes are missing or not on the Earth.")
    check_node_count(len(vectors), str(path))
    # A mesh that was cut open along a meridian has its nodes there twice.
    _, first, number = np.unique(np.round(vectors, 10) + 0.0, axis=0, return_index=True, return_inverse=True)
    faces = first[number.ravel()][faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    if not len(faces):
        raise UserError(f"No face of {path} has three different corners.")
    corners = vectors[faces]
    corners[:, 1:] -= corners[:, :1]
    faces = np.where(np.linalg.det(corners)[:, None] < 0, faces[:, ::-1], faces)
    mesh = compact_mesh(vectors, faces, np.empty((0, 2), int))
    ends = mesh.sides.ravel()
    sizes = np.bincount(ends, mesh.lengths_km(mesh.sides).repeat(2)) / np.bincount(ends)
    return replace(mesh, kind="imported", sizes=sizes)


def _from_plane(
    x: Float[np.ndarray, "node"], y: Float[np.ndarray, "node"], crs: str | None, found: Any, path: Path
) -> Float[np.ndarray, "node 3"]:
    lon, lat = to_lon_lat(crs, found, path, "mesh").transform(x, y)
    return unit_vectors(np.where(np.abs(lat) < 90.001, lat, np.nan), np.where(np.isfinite(lon), lon, np.nan))


def _read_msh(path: Path, crs: str | None) -> Surface:
    if not path.is_file():
        raise UserError(f"There is no mesh {path}.")
    with path.open("rb") as file:
        if not file.read(64).lstrip().startswith(b"$MeshFormat"):
            raise UserError(f"{path} is not a Gmsh mesh: it does not begin with $MeshFormat.")
    with gmsh_session({}) as gmsh, tempfile.TemporaryDirectory() as folder:
        try:
            # A copy, because Gmsh would run any script of options that lies beside the file.
            gmsh.merge(str(shutil.copyfile(path, Path(folder, "mesh.msh"))))
        except Exception as error:  # Gmsh raises no narrower kind.
            raise UserError(f"Cannot read the mesh {path}: {error}") from None
        (nodes, faces), projection = triangles_of(gmsh), gmsh.model.getAttribute("Projection")
    radii = np.linalg.norm(nodes, axis=1)
    # Within the flattening of the Earth, over the mesh's own extent: far from a plane's origin, all radii are alike.
    if not len(nodes) or (not crs and np.ptp(nodes[:, 2]) and np.ptp(radii) < 0.01 * np.ptp(nodes, axis=0).max()):
        return normalised(nodes), faces
    return _from_plane(nodes[:, 0], nodes[:, 1], crs, "".join(projection[1:]), path), faces


def _read_ugrid(path: Path, crs: str | None) -> Surface:
    with open_netcdf(path) as dataset:
        if (topology := topology_of(dataset)) is None:
            raise UserError(f"{path} is not a mesh: it has no UGRID topology with faces.")
        try:
            axes = [dataset[name] for name in topology["node_coordinates"].split()]
            corners = dataset[topology["face_node_connectivity"]]
            corners = corners.transpose(topology.get("face_dimension", corners.dims[0]), ...)
            faces = _fans(corners.values - int(corners.attrs.get("start_index", 0)))
            return _ugrid_nodes(dataset, axes, crs, path), faces
        except UserError:
            raise
        except KeyError as error:
            raise UserError(f"The UGRID topology of {path} lacks {error}.") from None
        except (ValueError, IndexError, RuntimeError) as error:
            raise UserError(f"The UGRID topology of {path} does not fit its variables ({error}).") from None


def _ugrid_nodes(
    dataset: xr.Dataset, axes: list[xr.DataArray], crs: str | None, path: Path
) -> Float[np.ndarray, "node 3"]:
    def labelled(*words: str) -> list[xr.DataArray]:
        labels = (f"{axis.name} {axis.attrs.get('standard_name')} {axis.attrs.get('units')}".lower() for axis in axes)
        return [axis for axis, label in zip(axes, labels, strict=True) if any(word in label for word in words)]

    lon, lat = labelled("lon", "degrees_east"), labelled("lat", "degrees_north")
    x, y = (lon[0], lat[0]) if lon and lat else axes[:2]
    mappings = [
        array.attrs for array in dataset.variables.values() if {"crs_wkt", "grid_mapping_name"} & {*array.attrs}
    ]
    try:
        found = "EPSG:4326" if lon and lat else pyproj.CRS.from_cf(mappings[0]) if mappings and not crs else None
    except pyproj.exceptions.CRSError:
        found = None
    factor = 180 / np.pi if str(x.attrs.get("units")).startswith("rad") else 1
    return _from_plane(x.values.astype(float) * factor, y.values.astype(float) * factor, crs, found, path)


def _fans(corners: Float[np.ndarray, "polygon corner"]) -> Int[np.ndarray, "face 3"]:
    """Faces with more corners are cut into triangles. Corners that a face lacks are NaN or negative."""
    fans = np.concatenate([np.empty((0, 3)), *(corners[:, [0, last - 1, last]] for last in range(2, corners.shape[1]))])
    return fans[(fans >= 0).all(axis=1)].astype(int)
