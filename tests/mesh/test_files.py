"""The `mesh` command, its files and pictures, and training on its meshes."""

import sys

import matplotlib.image
import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.mesh.extras import gmsh_session
from graphcast_ocean.mesh.importing import read_mesh
from graphcast_ocean.mesh.ugrid import load_mesh
from graphcast_ocean.workflows.inspection import describe
from tests.helpers import START, command, ocean_experiment
from tests.mesh import oracles
from tests.mesh.seas import build, world


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One run of the command, on a data set's mask."""
    folder, sea = tmp_path_factory.mktemp("mesh"), world(3)
    sst = xr.DataArray(np.where(sea.wet, 9.0, np.nan), {"lat": sea.grid.lat, "lon": sea.grid.lon})
    xr.Dataset({"sst": sst, "wind": sst.fillna(0)}).to_netcdf(folder / "data.nc")
    (folder / "recipe.toml").write_text('kind = "coastline"\nsize = 99\n')
    outputs = [word for name in ("m.nc", "m.msh", "m.gpkg") for word in ("--out", name)]
    result = command(
        "mesh", "recipe.toml", *outputs, "--plot", "m.png", "--data", "data.nc", "--set", "mesh.size=800", cwd=folder
    )
    assert result.returncode == 0 and result.stdout.startswith("Wrote m.nc, m.msh"), result.stderr
    return folder


@pytest.fixture(scope="module")
def mesh(folder):
    return load_mesh(folder / "m.nc")


def triangles(mesh):
    """Whatever the numbering."""
    return np.unique(np.round(mesh.vectors[mesh.faces].sum(axis=1), 7), axis=0)


def test_the_file_holds_all_that_the_python_function_gives(mesh):
    expected = build(world(3), size=800)
    for name in ("kind", "lat", "lon", "faces", "links", "long_edges", "sizes", "left_out"):
        np.testing.assert_array_equal(getattr(mesh, name), getattr(expected, name))
    assert len(mesh.links) and len(mesh.left_out) and (mesh.water.wet == expected.water.wet).all()


def test_uxarray_opens_it(folder, mesh):
    import uxarray

    grid = uxarray.open_grid(folder / "m.nc")
    np.testing.assert_array_equal(grid.face_node_connectivity, mesh.faces)
    np.testing.assert_allclose(grid.node_lon % 360, mesh.lon, atol=1e-9)
    np.testing.assert_array_equal(grid.node_lat, mesh.lat)


def test_the_gmsh_file_has_every_edge_and_comes_back_with_new_levels(folder, mesh):
    with gmsh_session({}) as gmsh:
        gmsh.merge(str(folder / "m.msh"))
        lines = gmsh.model.mesh.getElementsByType(1)[1].reshape(-1, 2) - 1
    np.testing.assert_array_equal(lines, np.concatenate([mesh.links, mesh.long_edges]))
    imported = gco.make_mesh(folder / "m.msh")
    np.testing.assert_array_equal(triangles(imported), triangles(mesh))
    assert imported.kind == "imported" and len(imported.long_edges) > 0.2 * len(imported.sides)


def test_the_geopackage_has_valid_triangles_that_do_not_span_the_map(folder, mesh):
    about, _, shapes, (sizes, _) = pyogrio.raw.read(folder / "m.gpkg", layer="triangles")
    shapes = shapely.from_wkb(shapes)
    west, south, east, north = shapely.bounds(shapes).T
    assert about["crs"] == "EPSG:4326" and len(shapes) == len(mesh.faces) and shapely.is_valid(shapes).all()
    assert (
        (east - west)[south < 70].max() < 60 and north.max() == 90 and np.median(sizes) == pytest.approx(800, rel=0.1)
    )
    assert len(pyogrio.raw.read(folder / "m.gpkg", layer="long_range")[2]) == len(mesh.long_edges)


def test_the_picture_has_coloured_water_in_the_map_and_in_the_polar_views(folder):
    pixels = matplotlib.image.imread(folder / "m.png")[..., :3]
    is_coloured = np.ptp(pixels, axis=-1) > 0.2
    assert all(
        0.15 < part.mean() < 0.8 for half in np.array_split(is_coloured, 2) for part in np.array_split(half, 2, 1)
    )


def test_inspect_gives_the_figures(folder, mesh):
    text = " ".join(describe(DataSettings.parse({"path": str(folder / "m.nc")})).split())
    good, parts = (oracles.angles(mesh).min(axis=1) >= 30).mean(), oracles.parts(mesh, mesh.edges).max() + 1
    facts = f"Nodes {len(mesh):,}, of which {len(mesh) - len(np.unique(mesh.faces))} were added", f"Basins {parts}:"
    facts += (
        f"Edges {len(mesh.edges):,}",
        f"Angles {good:.2%}",
        "of their target",
        "hops",
        "all reach a node",
        "Left out",
    )
    assert [fact for fact in facts if fact not in text] == []
    assert "Mesh        imported" in describe(DataSettings.parse({"path": str(folder / "m.msh")}))


def foreign_ugrid(path, first, second, corners, **attrs):
    """One-based, transposed and padded, as Fortran models write it."""
    topology = {
        "cf_role": "mesh_topology",
        "node_coordinates": "a b",
        "face_node_connectivity": "cells",
        "face_dimension": "cell",
    }
    cells = ("corner", "cell"), np.array(corners).T, {"start_index": 1}, {"_FillValue": -999}
    xr.Dataset(
        {
            "Mesh2": ((), 0, topology),
            "a": ("n", first, attrs.get("x")),
            "b": ("n", second, attrs.get("y")),
            "cells": cells,
        }
    ).to_netcdf(path)
    return path


def test_a_foreign_ugrid_file_may_be_mixed_clockwise_cut_open_and_projected(tmp_path):
    lon, lat = np.array([178.0, 180, 180, 178, -180, -180, -178]), np.array([0.0, 0, 2, 2, 0, 2, 1])
    corners, units = [[1, 2, 3, 4], [5, 6, 7, -999]], {"x": {"units": "degrees_east"}, "y": {"units": "degrees_north"}}
    mesh = read_mesh(foreign_ugrid(tmp_path / "a.nc", lon, lat, corners, **units))
    assert (len(mesh), len(mesh.faces), len(mesh.sides)) == (5, 3, 7) and oracles.angles(mesh).max() < 180
    plane = foreign_ugrid(tmp_path / "b.nc", *pyproj.Proj("EPSG:32660")(lon, lat), corners)
    with pytest.raises(gco.UserError, match=r"Set mesh\.crs"):
        read_mesh(plane)
    np.testing.assert_array_equal(triangles(gco.make_mesh({"file": plane, "crs": "EPSG:32660"})), triangles(mesh))
    with pytest.raises(gco.UserError, match="nodes are missing"):
        read_mesh(foreign_ugrid(tmp_path / "c.nc", lon, lat, [[1, 2, 9]], **units))


def test_a_foreign_msh_file_in_a_plane_needs_its_system(tmp_path):
    nodes, elements = "4\n10 5 40 0\n20 6 40 0\n30 6 41 0\n7 5 41 0", "2\n1 1 2 0 1 10 20\n2 3 2 0 1 10 20 30 7"
    text = f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{nodes}\n$EndNodes\n$Elements\n{elements}\n$EndElements\n"
    (file := tmp_path / "old.msh").write_text(text)
    with pytest.raises(gco.UserError, match=r"Set mesh\.crs"):
        read_mesh(file)
    mesh = read_mesh(file, "EPSG:4326")
    assert len(mesh.faces) == 2 and set(np.round(mesh.lat + mesh.lon / 10, 6)) == {40.5, 40.6, 41.5, 41.6}
    for broken in (text[:60], "Point(1) = {0, 0, 0};"):
        file.write_text(broken)
        with pytest.raises(gco.UserError, match=r"old\.msh"):
            read_mesh(file, "EPSG:4326")


def test_only_our_own_files_are_replaced(folder, mesh, tmp_path):
    before = (folder / "data.nc").read_bytes()
    for out, message in (
        ("data.nc", "not a mesh that this command made"),
        ("m.nc", "to be read"),
        ("m.obj", "must end"),
    ):
        with pytest.raises(gco.UserError, match=message):
            gco.make_mesh(folder / "m.nc", [tmp_path / "first.nc", folder / out])
    assert (folder / "data.nc").read_bytes() == before and not list(tmp_path.iterdir())
    for _ in range(2):
        gco.make_mesh(folder / "m.nc", [tmp_path / f"copy.{suffix}" for suffix in ("nc", "msh", "gpkg")])
    np.testing.assert_array_equal(load_mesh(tmp_path / "copy.nc").edges, mesh.edges)


def test_a_model_trains_and_forecasts_on_its_own_coast(ocean, ocean_store, tmp_path):
    model = gco.train(ocean_experiment(ocean_store, mesh={"refinement": None, "kind": "coastline"}), tmp_path)
    assert model.run.mesh.kind == "coastline" and len(model.run.mesh.long_edges)
    assert (model.forecast(ocean, START, 1).zos.notnull() == ocean.zos[0].notnull()).all()
    np.testing.assert_array_equal(gco.make_mesh(tmp_path / "experiment.toml").edges, model.run.mesh.edges)
    with pytest.raises(gco.UserError, match="belongs to a run"):
        gco.make_mesh({"refinement": 1}, tmp_path / "mesh.nc")


def test_a_model_trains_and_forecasts_without_gmsh_on_a_saved_import_of_another_coast(
    folder, ocean, ocean_store, tmp_path, monkeypatch
):
    gco.make_mesh(folder / "m.msh", tmp_path / "m.nc")
    for name in ("gmsh", "pyogrio", "rasterio"):
        monkeypatch.setitem(sys.modules, name, None)
    saved = {"refinement": None, "file": str(tmp_path / "m.nc")}
    model = gco.train(ocean_experiment(ocean_store, mesh=saved), tmp_path / "run")
    assert load_mesh(tmp_path / "run" / "mesh.nc").kind == "imported"
    assert (model.forecast(ocean, START, 1).zos.notnull() == ocean.zos[0].notnull()).all()


def test_a_harbour_with_depths_far_from_its_planes_origin_is_no_sphere(tmp_path):
    nodes = "3\n1 500000 5000000 -5\n2 501000 5000000 -9\n3 500000 5001000 -7"
    text = f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{nodes}\n$EndNodes\n"
    (tmp_path / "harbour.msh").write_text(text + "$Elements\n1\n1 2 2 0 1 1 2 3\n$EndElements\n")
    with pytest.raises(gco.UserError, match=r"Set mesh\.crs"):
        read_mesh(tmp_path / "harbour.msh")


@pytest.mark.parametrize("cut", [lambda own: own.isel(node=slice(9)), lambda own: own.drop_vars("mask_lat")])
def test_a_mesh_that_lacks_a_part_is_refused(folder, tmp_path, cut):
    cut(xr.load_dataset(folder / "m.nc")).to_netcdf(tmp_path / "cut.nc")
    with pytest.raises(gco.UserError, match="damaged"):
        read_mesh(tmp_path / "cut.nc")
