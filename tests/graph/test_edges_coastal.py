import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcast_ocean import UserError
from graphcast_ocean.graph.edges import EdgeRules, connect
from graphcast_ocean.mesh.cover import fitted
from graphcast_ocean.mesh.ugrid import save_mesh
from tests.mesh import oracles
from tests.mesh.seas import box, build, random_sea, served_edges, world


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([0.8, 1.5, 3]))
def test_on_any_coast_every_point_is_served_and_every_edge_stays_in_the_water(seed, cells):
    sea = random_sea(seed)
    mesh = build(sea, size=cells * 111 * sea.grid.spacing)
    served_edges(mesh, sea)
    assert oracles.angles(mesh).max() < 180
    assert oracles.detours(sea, mesh, mesh.long_edges[:, 0], mesh, mesh.long_edges[:, 1]).max(initial=0) <= 1


def test_the_icosahedron_crosses_land_where_a_coastline_mesh_does_not():
    sea = world(3)
    plain = connect(icosahedral := build(sea, refinement=3), sea, EdgeRules()).decoder
    assert oracles.detours(sea, icosahedral, plain.senders, sea, plain.receivers).max() > 1
    served_edges(build(sea, size=900), sea)


def test_in_open_water_a_point_is_decoded_from_the_triangle_round_it():
    mesh = build(sea := box(spacing=0.5), size=150)
    corners = connect(mesh, sea, EdgeRules()).decoder.senders.reshape(-1, 3)
    inner = (np.abs(sea.lat) < 4) & (np.abs(sea.lon - 10) < 9)
    weights = np.linalg.solve(mesh.vectors[corners[inner]].transpose(0, 2, 1), sea.vectors[inner, :, None])
    assert weights.min() > -1e-6


def test_a_mesh_from_another_coast_gains_nodes_for_what_it_misses(tmp_path, messages):
    save_mesh(small := build(box(lambda lat, lon: lon < 8, 0.5), size=100), tmp_path / "small.nc")
    data = box(lambda lat, lon: (lon < 11) | ((lon < 17) & (np.abs(lat) < 0.5)) | (lon > 19), 0.5)
    with pytest.raises(UserError, match="outside the mesh"):
        connect(small, data, EdgeRules())
    mesh = build(data, file=str(tmp_path / "small.nc"))
    served_edges(mesh, data)
    added = len(mesh) - len(small)
    assert f"Added {added} mesh nodes" in messages.text and mesh.is_added.sum() == added
    assert oracles.way_km(mesh, mesh.edges, (0, 1), (0, 16.5)) < 2000
    assert oracles.way_km(mesh, mesh.edges, (0, 1), (0, 19.5)) == np.inf
    assert mesh.is_added[mesh.long_edges].any() and fitted(mesh, data) is mesh


@pytest.mark.parametrize("long_range", [None, False])
def test_a_masked_icosahedron_from_another_coast_grows_over_what_it_misses(tmp_path, messages, long_range):
    small = build(box(lambda lat, lon: lon < 8, 0.5), refinement=6, long_range=long_range)
    save_mesh(small, tmp_path / "small.nc")
    mesh = build(data := box(lambda lat, lon: lon > 4, 0.5), file=str(tmp_path / "small.nc"))
    assert set(connect(mesh, data, EdgeRules()).encoder.senders) == set(range(len(data)))
    assert f"Added {len(mesh) - len(small)} mesh nodes" in messages.text
    np.testing.assert_array_equal(mesh.edges, build(box(spacing=0.5), refinement=6, long_range=long_range).edges)


def test_an_isthmus_that_the_mesh_and_the_data_place_differently_stays_closed():
    data = box(lambda lat, lon: np.abs(lon - 10.5) > 0.5, 1)
    mesh = fitted(build(box(lambda lat, lon: np.abs(lon - 10.875) > 0.2), size=120), data)
    encoder, _, decoder = served_edges(mesh, data)
    parts = oracles.parts(mesh, mesh.edges)
    is_western = parts == parts[oracles.node_at(mesh, (0, 2))[0]]
    assert (is_western[encoder.receivers] == (data.lon[encoder.senders] < 10)).all()
    assert (is_western[decoder.senders] == (data.lon[decoder.receivers] < 10)).all()


@pytest.mark.parametrize("recipe", [{"size": 200}, {"refinement": 5}])
def test_a_mesh_of_another_region_is_refused(recipe):
    with pytest.raises(UserError, match="outside the mesh"):
        fitted(build(box(spacing=1), **recipe), world(6))
