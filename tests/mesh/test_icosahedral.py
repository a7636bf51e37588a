import numpy as np
import pytest

from graphcast_ocean import UserError
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.graph.edges import EdgeRules, connect
from graphcast_ocean.mesh.icosahedral import icosahedral_mesh
from graphcast_ocean.mesh.ugrid import load_mesh, save_mesh


def test_the_whole_multi_mesh_has_the_published_size():
    mesh = icosahedral_mesh(6)
    assert (len(mesh), len(mesh.edges)) == (40_962, 327_660)
    assert len(mesh) - len(mesh.sides) + len(mesh.faces) == 2
    assert (np.linalg.det(mesh.vectors[mesh.faces]) > 0).all()


def test_the_masked_mesh_is_within_5_percent_of_the_talks():
    grid = Grid.regular(0.25)
    mesh = icosahedral_mesh(6, Points(grid, ocean_depth(grid) > 0))
    assert len(mesh) == pytest.approx(31_775, rel=0.05)
    assert len(mesh.edges) == pytest.approx(248_696, rel=0.05)


@pytest.mark.parametrize(("west", "spacing", "refinement"), [(-3, 1 / 24, 9), (170, 0.5, 5), (-10, 2, 7)])
def test_a_region_is_covered_and_nothing_wraps_round(west, spacing, refinement):
    lon = (west + spacing * np.arange(140 if spacing < 0.1 else 40) + 180) % 360 - 180
    grid = Grid.from_coordinates(35 + spacing * np.arange(12), lon)
    points = Points(grid, np.random.default_rng(0).random(grid.shape) < 0.8)
    mesh = icosahedral_mesh(refinement, points)
    edges = connect(mesh, points, EdgeRules())
    assert len(mesh) < 10 * 4**refinement / 15
    assert set(edges.encoder.senders) == set(edges.decoder.receivers) == set(range(len(points)))
    assert max(edges.encoder.scale, edges.decoder.scale) <= mesh.longest_side < 1.4 / 2**refinement


def test_a_mesh_past_the_limit_is_refused():
    with pytest.raises(UserError, match="limit is 10,000,000"):
        icosahedral_mesh(11)


def test_a_saved_mesh_comes_back_exactly(tmp_path):
    save_mesh(mesh := icosahedral_mesh(2), tmp_path / "mesh.nc")
    loaded = load_mesh(tmp_path / "mesh.nc")
    np.testing.assert_equal((loaded.vectors, loaded.edges), (mesh.vectors, mesh.edges))
