"""Meshes as UGRID NetCDF files."""

from pathlib import Path

import numpy as np
import xarray as xr

from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_format_version, written_whole
from graphcast_ocean.mesh.mesh import Mesh

FORMAT_VERSION = 1


def save_mesh(mesh: Mesh, path: Path) -> None:
    topology = {
        "cf_role": "mesh_topology",
        "topology_dimension": 2,
        "node_coordinates": "node_lon node_lat",
        "face_node_connectivity": "face_nodes",
    }
    faces = {"cf_role": "face_node_connectivity", "start_index": 0}
    long_edges = {"long_name": "pairs of nodes joined by a long-range edge", "start_index": 0}
    dataset = xr.Dataset(
        {
            "mesh": ((), np.int32(0), topology),
            "node_lat": ("node", mesh.lat, {"standard_name": "latitude", "units": "degrees_north"}),
            "node_lon": ("node", mesh.lon, {"standard_name": "longitude", "units": "degrees_east"}),
            "face_nodes": (("face", "corner"), mesh.faces.astype(np.int32), faces),
            "long_edge_nodes": (("long_edge", "end"), mesh.long_edges.astype(np.int32), long_edges),
        },
        attrs={"Conventions": "CF-1.11 UGRID-1.0", "graphcast_ocean_mesh_version": FORMAT_VERSION},
    )
    with written_whole(path) as draft:
        dataset.to_netcdf(draft)


def load_mesh(path: Path) -> Mesh:
    try:
        dataset = xr.load_dataset(path, engine="netcdf4")
    except OSError as error:
        raise UserError(f"Cannot read the mesh {path}: {error.strerror}.") from None
    if "graphcast_ocean_mesh_version" not in dataset.attrs:
        raise UserError(f"{path} is not a mesh written by graphcast-ocean.")
    check_format_version(dataset.attrs["graphcast_ocean_mesh_version"], FORMAT_VERSION, path)
    return Mesh(*(dataset[name].values for name in ("node_lat", "node_lon", "face_nodes", "long_edge_nodes")))
