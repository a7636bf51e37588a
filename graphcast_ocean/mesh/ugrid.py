"""Meshes as UGRID NetCDF files."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_format_version, written_whole
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.mesh.mesh import Mesh

FORMAT_VERSION = 1
_VERSION = "graphcast_ocean_mesh_version"
_NORTH, _EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def save_mesh(mesh: Mesh, path: Path) -> None:
    topology = {
        "cf_role": "mesh_topology",
        "topology_dimension": 2,
        "node_coordinates": "node_lon node_lat",
        "face_node_connectivity": "face_nodes",
    }
    faces = {"cf_role": "face_node_connectivity", "start_index": 0}
    long_edges = {"long_name": "pairs of nodes joined by a long-range edge", "start_index": 0}
    variables: dict[str, Any] = {
        "mesh": ((), np.int32(0), topology),
        "node_lat": ("node", mesh.lat, {"standard_name": "latitude", **_NORTH}),
        "node_lon": ("node", mesh.lon, {"standard_name": "longitude", **_EAST}),
        "face_nodes": (("face", "corner"), mesh.faces.astype(np.int32), faces),
        "long_edge_nodes": (("long_edge", "end"), mesh.long_edges.astype(np.int32), long_edges),
    }
    if mesh.follows_coast:
        links = {"long_name": "pairs of nodes joined through water that has no triangles", "start_index": 0}
        left_out = {"long_name": "latitude, longitude and area in km2 of each basin that was not meshed"}
        variables |= {
            "node_size": ("node", mesh.sizes, {"units": "km", "mesh": "mesh", "location": "node"}),
            "link_nodes": (("link", "end"), mesh.links.astype(np.int32), links),
            "left_out": (("basin", "fact"), mesh.left_out, left_out),
        }
    if mesh.water is not None:
        variables |= {
            "mask_lat": ("mask_lat", mesh.water.grid.lat, _NORTH),
            "mask_lon": ("mask_lon", mesh.water.grid.lon, _EAST),
            "mask": (("mask_lat", "mask_lon"), mesh.water.wet, {"long_name": "water to be served"}, {"zlib": True}),
        }
    attrs = {"Conventions": "CF-1.11 UGRID-1.0", _VERSION: FORMAT_VERSION, "kind": mesh.kind}
    with written_whole(path) as draft:
        xr.Dataset(variables, attrs=attrs).to_netcdf(draft)


def open_netcdf(path: Path) -> xr.Dataset:
    try:
        return xr.open_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False)
    except OSError as error:
        raise UserError(f"Cannot read the mesh {path}: {error.strerror}.") from None


def topology_of(dataset: xr.Dataset) -> dict[Any, Any] | None:
    return next((array.attrs for array in dataset.variables.values() if "face_node_connectivity" in array.attrs), None)


def is_saved_mesh(path: Path) -> bool:
    """Whether this library wrote it."""
    if path.suffix.lower() == ".msh":
        return False
    with open_netcdf(path) as dataset:
        return _VERSION in dataset.attrs


def load_mesh(path: Path) -> Mesh:
    with open_netcdf(path) as dataset:
        if _VERSION not in dataset.attrs:
            raise UserError(f"{path} is not a mesh written by graphcast-ocean.")
        check_format_version(dataset.attrs[_VERSION], FORMAT_VERSION, path)
        try:
            stored = {str(name): variable.values for name, variable in dataset.variables.items()}
        except (OSError, RuntimeError) as error:
            raise UserError(f"The mesh {path} is damaged ({error}).") from None
    names = {"lat": "node_lat", "lon": "node_lon", "faces": "face_nodes", "long_edges": "long_edge_nodes"}
    kind = dataset.attrs.get("kind", "icosahedral")
    if kind != "icosahedral":
        names |= {"sizes": "node_size", "links": "link_nodes", "left_out": "left_out"}
    needed = [*names.values(), *(("mask_lat", "mask_lon") if "mask" in stored else ())]
    if missing := [name for name in needed if name not in stored]:
        raise UserError(f'The mesh {path} is damaged: it has no "{missing[0]}".')
    ends = np.concatenate([stored[name].ravel() for name in needed if name.endswith("_nodes")])
    if not ends.size or ends.dtype.kind != "i" or ends.min() < 0 or ends.max() >= len(stored["node_lat"]):
        raise UserError(f"The mesh {path} is damaged: its edges name nodes that it lacks.")
    water = Points(Grid(stored["mask_lat"], stored["mask_lon"]), stored["mask"]) if "mask" in stored else None
    return Mesh(**{key: stored[name] for key, name in names.items()}, kind=kind, water=water)
