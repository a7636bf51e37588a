import os
import sys
import time
from itertools import pairwise

import numpy as np
import pytest
import xarray as xr

from graphcast_ocean import UserError
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.mesh import extras
from graphcast_ocean.mesh.levels import levels
from graphcast_ocean.mesh.parts import BathymetryFile, SizeField
from graphcast_ocean.mesh.quality import hop_diameter, smallest_angles
from graphcast_ocean.mesh.sizes import graded, rossby_radius, size_map
from tests.mesh import oracles
from tests.mesh.seas import box, build, random_sea, world

WALL = box(lambda lat, lon: np.abs(lon - 10) > 0.25)


def saved(path, grid, values):
    xr.Dataset({"values": (("lat", "lon"), values)}, {"lat": grid.lat, "lon": grid.lon}).to_netcdf(path)
    return str(path)


def sizes_along_equator(water, lon, *fields, bathymetry=None):
    return size_map(water, 1000, [SizeField.parse(field) for field in fields], bathymetry).at(0 * lon, lon)


def test_the_size_is_the_least_of_clamped_ramps_and_open_edges_are_no_coast():
    lon = np.array([2.1, 3, 4, 5, 9, 19.9])
    rising = {"criterion": "coast_distance", "between": [50, 350], "sizes": [20, 200]}
    falling = rising | {"between": [300, 1000], "sizes": [300, 100]}
    offshore = (lon - 2) * 111.2
    expected = np.minimum((20 + 0.6 * (offshore - 50)).clip(20, 200), (300 - (offshore - 300) / 3.5).clip(100, 300))
    found = sizes_along_equator(box(lambda lat, lon: lon > 2), lon, rising, falling)
    np.testing.assert_allclose(found, expected, rtol=0.02)


@pytest.mark.parametrize(
    ("criterion", "exact"),
    [
        ("depth", lambda km: 0.001 * km**2),
        ("sqrt_depth", lambda km: 0.001**0.5 * km),
        ("slope", lambda km: 0.002 * km),
        ("curvature", lambda km: 0.002 + 0 * km),
    ],
)
def test_criteria_of_a_parabolic_seabed(tmp_path, criterion, exact):
    water, lon = box(), np.array([4.0, 9, 15])
    file = saved(tmp_path / "relief.nc", water.grid, -0.001 * (water.grid.centres[1] * 111.195) ** 2)
    top = 2 * exact(np.array(2000))
    field = {"criterion": criterion, "between": [0, top], "sizes": [30, 530]}
    found = sizes_along_equator(water, lon, field, bathymetry=BathymetryFile(file=file, holds="elevation"))
    np.testing.assert_allclose(found, 30 + 500 * exact(lon * 111.195) / top, rtol=0.01)


def test_the_rossby_radius_has_its_limits_on_and_off_the_equator():
    on, off = rossby_radius(np.array([0.0, -45]), 2.5)
    assert (on, off) == pytest.approx((np.sqrt(2.5 / 2 / 2.289e-11) / 1000, 2.5 / 1.0313e-4 / 1000), rel=0.005)
    field = {"criterion": "rossby_radius", "between": [0, 400], "sizes": [100, 500], "wave_speed": 2.5}
    assert sizes_along_equator(box(), np.array([5.0]), field) == pytest.approx(100 + on, rel=0.005)


def test_a_users_raster_refines_where_it_is_high_and_not_where_it_has_no_value(tmp_path):
    grid = box(spacing=1, east=15).grid
    energy = np.where(grid.centres[1] < 5, 0.2, np.where(grid.centres[1] < 10, 0, np.nan))
    field = {"criterion": "raster", "between": [0, 0.1], "sizes": [120, 30]}
    mesh = build(box(), fields=field | {"raster": {"file": saved(tmp_path / "eke.nc", grid, energy)}})
    lengths, lon = oracles.km(mesh, mesh.sides[:, 0], mesh, mesh.sides[:, 1]), mesh.lon[mesh.sides[:, 0]]
    for west, size in ((1, 30), (11, 120), (16, 120)):
        assert np.median(lengths[(lon > west) & (lon < west + 3)]) == pytest.approx(size, rel=0.1)
    assert oracles.is_well_shaped(mesh)


@pytest.mark.parametrize("at", [(1, 1), (-61, 359), (87, 91)])
def test_gradation_makes_a_cone_of_one_fine_spot_across_the_seam_and_the_pole(at):
    everywhere = Points.everywhere(grid := Grid.covering((-90, 90), (0, 360), 2, 10**6))
    spot = oracles.node_at(everywhere, at)[0]
    sizes = everywhere.unpack(np.where(np.arange(len(everywhere)) == spot, 10.0, 300))
    cone = np.minimum(300, 10 + 0.2 * oracles.km(everywhere, np.full(len(everywhere), spot), everywhere, slice(None)))
    ratio = everywhere.pack(graded(Raster(grid, sizes), 0.2).values) / cone
    assert ratio.min() > 0.97 and ratio.max() < (1.4 if at[0] > 80 else 1.15)


def test_a_target_node_count_is_met_and_keeps_the_shape_of_the_fields():
    field = {"criterion": "coast_distance", "between": [200, 2000], "sizes": [10, 30]}
    mesh = build(world(3), nodes=1500, fields=field)
    assert len(mesh) == pytest.approx(1500, rel=0.03) and 2.3 < mesh.sizes.max() / mesh.sizes.min() <= 3.001


def test_a_wall_thinner_than_the_triangles_stays_shut_unless_a_strait_opens_it(messages):
    shut = build(WALL, size=200)
    assert oracles.way_km(shut, shut.edges, (0, 5), (0, 15)) == np.inf
    opened = build(WALL, size=200, straits=[{"path": [[3, 9], [3, 11]]}, "bering"])
    assert 1200 < oracles.way_km(opened, opened.sides, (-3, 7), (-3, 13)) < 2200 and not messages.text
    build(box(lambda lat, lon: lon < 10), size=200, straits=[{"name": "dry", "path": [[0, 9], [0, 15]]}])
    assert '"dry" is not opened as far as [0.0, 15.0]' in messages.text


def test_a_channel_and_a_sea_too_narrow_for_triangles_get_nodes_and_small_lakes_are_reported(tmp_path, messages):
    def is_wet(lat, lon):
        channel = np.abs(lat - 2 * np.sin(lon)) < 0.45
        return (
            (np.abs(lon - 10) > 5)
            | channel
            | ((lat < -4.5) & (np.abs(lon - 10) < 4))
            | ((lat > 4) & (np.abs(lon - 10) < 0.5))
        )

    water = box(is_wet)
    mesh = build(size=200, coast={"file": saved(tmp_path / "mask.nc", water.grid, water.wet), "holds": "ocean"})
    assert oracles.way_km(mesh, mesh.sides, (0, 2), (0, 18)) == np.inf
    assert 2400 < oracles.way_km(mesh, mesh.short_edges, (0, 2), (0, 18)) < 3200
    assert oracles.node_at(mesh, (-4.7, 10))[1] < 150 and oracles.node_at(mesh, (4.5, 10))[1] > 200
    np.testing.assert_allclose(mesh.left_out, [[4.5, 10, 111.2**2]], rtol=0.01, atol=0.5)
    assert "under 40,000 km²: 12,3" in messages.text
    longer = np.concatenate([mesh.links, mesh.long_edges])
    assert oracles.detours(water, mesh, longer[:, 0], mesh, longer[:, 1]).max() <= 1


@pytest.mark.parametrize("lat", [(60, 90), (-90, -50)])
def test_a_polar_cap_is_meshed_all_the_way_round(lat):
    mesh = build(size=150, region={"lat": lat, "lon": [-180, 180]})
    assert np.deg2rad(oracles.angles(mesh).sum(axis=1) - 180).sum() == pytest.approx(mesh.water.area.sum(), rel=0.1)
    across = 80 if lat[0] > 0 else -60
    assert oracles.is_well_shaped(mesh) and oracles.way_km(mesh, mesh.sides, (across, -3), (across, 3)) < 600


def test_levels_are_nested_and_serve_a_masked_icosahedron_too():
    own, flat, linked = (build(world(2), refinement=4, long_range=wanted) for wanted in (None, False, True))
    members = [set(range(len(flat))), *(set(nodes) for nodes, _ in levels(flat))]
    assert all(coarse < fine for fine, coarse in pairwise(members)) and len(members[-1]) < 5
    assert not len(flat.long_edges) and hop_diameter(linked)[1] <= hop_diameter(own)[0] < hop_diameter(flat)[0]
    assert len(np.unique(linked.edges, axis=0)) == len(linked.edges) < 1.5 * len(flat.edges)


@pytest.mark.parametrize("seed", range(3))
def test_the_hop_diameter_and_the_angles_are_those_found_by_brute_force(seed):
    mesh = build(sea := random_sea(seed), size=250 * sea.grid.spacing, long_range=seed > 0)
    parts = oracles.parts(mesh, mesh.edges)
    largest = np.flatnonzero(parts == np.bincount(parts).argmax())
    hops = oracles.dijkstra(oracles.graph_of(mesh, mesh.edges), unweighted=True)[np.ix_(largest, largest)].max()
    assert hop_diameter(mesh) == (hops, hops)
    corners = mesh.vectors[mesh.faces]
    np.testing.assert_allclose(smallest_angles(corners), oracles.angles(mesh).min(axis=1), atol=1.5)
    assert (smallest_angles(corners[:, ::-1]) < 0).all()


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"size": 0}, "size: .* greater than 0"),
        ({"fields": {"criterion": "depth", "between": [0, 9], "sizes": [-1, 9]}}, "sizes.0: .* greater than 0"),
        ({"fields": {"criterion": "depth", "between": [9, 0], "sizes": [1, 9]}}, r"between must be \[low, high\]"),
        ({"size": 2}, "about 10\\d,.* nodes; the limit is 10,000,000"),
        ({"fields": {"criterion": "depth", "between": [0, 9], "sizes": [200, 3]}}, "the limit is 10,000,000"),
        ({"nodes": 10**7 + 1}, "less than or equal to 10000000"),
        ({"size": 50, "region": {"lat": [15, 25], "lon": [0, 20]}}, "leaves no water"),
        ({"size": 50, "smallest_basin": 1e9}, "leaves no water: every basin is under"),
        ({"size": 50, "seas": [[20, 10]]}, r"no water at .* \[20.0, 10.0\]"),
        ({"size": 50, "straits": "gibralter"}, 'Nearest: "gibraltar"'),
        ({"size": 50, "coast": "data"}, "needs a data set"),
        ({"size": 50, "coast": "land.shp"}, 'file = "land.shp", holds = "land"'),
        ({"size": 50, "coast": {"file": "absent.shp", "holds": "land"}}, "there is no file"),
        ({"size": 50, "coast": {"file": "land.shp"}}, "^coast.holds: Field required.$"),
        ({"size": 50, "refinement": 3}, 'refinement does not apply to kind = "coastline"'),
        ({"kind": "icosahedral", "size": 50}, 'size does not apply to kind = "icosahedral"'),
        ({"file": "mesh.nc", "refinement": 3}, "either file or refinement"),
    ],
)
def test_bad_recipes_are_refused_within_seconds(recipe, message):
    start = time.process_time()
    with pytest.raises(UserError, match=message):
        build(**recipe)
    assert time.process_time() - start < 10


def test_a_world_without_land_is_sent_to_the_icosahedron():
    with pytest.raises(UserError, match=r'next to no land .* "icosahedral"'):
        build(Points.everywhere(Grid.regular(10)), size=800)


@pytest.mark.parametrize(("name", "extra"), [("gmsh", "mesh"), ("seamsh", "seamsh")])
def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch, name, extra):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{extra}\]'"):
        build(WALL, size=300, triangulator=name)


def test_a_missing_system_library_gives_the_command_that_installs_it(monkeypatch, tmp_path):
    (tmp_path / "gmsh.py").write_text("import ctypes\nctypes.CDLL('libGLU_absent.so.1')\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "gmsh", raising=False)
    with pytest.raises(UserError, match=r"libGLU_absent.*\n.*apt-get install libglu1-mesa"):
        build(WALL, size=300)


def test_a_callers_own_gmsh_session_is_left_as_it_was():
    alone = build(WALL, size=300)
    with extras.gmsh_session({"Mesh.Algorithm": 1}) as gmsh:
        gmsh.model.add("theirs")
        np.testing.assert_array_equal(build(WALL, size=300).vectors, alone.vectors)
        assert (gmsh.model.getCurrent(), gmsh.option.getNumber("Mesh.Algorithm")) == ("theirs", 1)


def test_after_meshing_a_broken_pipe_is_still_an_error_and_not_the_end_of_the_process():
    build(WALL, size=300)
    reading, writing = os.pipe()
    os.close(reading)
    with pytest.raises(BrokenPipeError), os.fdopen(writing, "wb", 0) as pipe:
        pipe.write(b"x")
