"""The recipes in meshes/, at full size."""

import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

import graphcast_ocean as gco
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.mesh.cover import fitted
from graphcast_ocean.mesh.recipe import MeshSettings
from graphcast_ocean.settings import read_toml
from tests.helpers import ROOT
from tests.mesh import oracles
from tests.mesh.seas import served_edges, world

RECIPES = ROOT / "meshes"


@pytest.fixture(scope="module", params=["uniform_120km", "coast_20_200km"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def mesh(name):
    return gco.make_mesh(RECIPES / f"{name}.toml")


@pytest.fixture(scope="module")
def sides(mesh):
    return oracles.triangle_sides(mesh)


def test_triangles_join_the_marginal_seas_to_the_ocean(mesh, sides):
    parts = oracles.parts(mesh, sides)
    for sea, position in oracles.SEAS.items():
        node, distance = oracles.node_at(mesh, position)
        assert distance < 120 and parts[node] == parts[oracles.node_at(mesh, oracles.ATLANTIC)[0]], sea


def test_panama_is_closed_and_bering_and_the_date_line_are_open(mesh, sides):
    assert oracles.way_km(mesh, mesh.edges, oracles.CARIBBEAN, oracles.GULF_OF_PANAMA) > 15_000
    assert oracles.way_km(mesh, sides, (62, -170), (70, -170)) < 1300
    assert oracles.way_km(mesh, sides, (-55, 175), (-55, -175)) < 1000


def test_the_triangles_tile_the_ocean_with_no_seam_or_hole_at_the_pole(mesh):
    area = np.deg2rad(oracles.angles(mesh).sum(axis=1) - 180).sum()
    assert area == pytest.approx(mesh.water.area.sum(), rel=0.01)
    sides, uses = oracles.sides_and_uses(mesh)
    coast = sides[uses == 1].ravel()
    assert uses.max() == 2 and mesh.lat[coast].max() < 85 < 88.5 < mesh.lat.max()
    assert not ((np.abs(mesh.lon[coast] - 180) < 2) & (np.abs(mesh.lat[coast] - 20) < 25)).any()


def test_triangles_are_well_shaped_and_of_the_size_asked_for(name, mesh, sides):
    assert oracles.is_well_shaped(mesh)
    land = KDTree(Points(mesh.water.grid, ~mesh.water.wet).vectors)
    for lat in (0, -60):
        first, second = sides[np.abs(mesh.lat[sides[:, 0]] - lat) < 2].T
        # The coast is half a cell from the centre of the nearest dry one.
        offshore = 6371 * land.query((mesh.vectors[first] + mesh.vectors[second]) / 2)[0] - 12
        target = 120 if name == "uniform_120km" else offshore.clip(20, 200)
        assert np.median(oracles.km(mesh, first, mesh, second) / target) == pytest.approx(1, abs=0.15)


def test_long_range_levels_bring_the_world_ocean_within_24_hops(mesh, sides):
    assert len(mesh.edges) / 2 <= 1.5 * len(sides)
    graph = oracles.graph_of(mesh, mesh.edges)
    in_ocean = np.isfinite(dijkstra(graph, indices=oracles.node_at(mesh, oracles.ATLANTIC)[0]))
    hubs = np.argsort(-np.diff(graph.indptr) * in_ocean)[:10]
    # Any two nodes are within twice the reach of any one.
    assert in_ocean.mean() > 0.99
    assert 2 * dijkstra(graph, indices=hubs, unweighted=True)[:, in_ocean].max(axis=1).min() <= 24


def test_long_range_edges_stay_in_the_water(mesh):
    """All those of Central America, and a sample of the rest, since each may need a search of the world."""
    by_panama = ((np.abs(mesh.lat - 12) < 10) & (np.abs(mesh.lon - 275) < 15))[mesh.long_edges].any(axis=1)
    first, second = mesh.long_edges[by_panama | (np.arange(len(by_panama)) % 25 == 0)].T
    assert by_panama.sum() > 50 and oracles.detours(mesh.water, mesh, first, mesh, second).max() <= 1


def test_every_point_of_another_mask_is_served_through_its_own_water(mesh):
    served_edges(fitted(mesh, data := world(1)), data)


def test_the_mediterranean_recipe_reports_what_it_leaves_out_and_gives_the_same_mesh_twice(messages):
    first, second = (gco.make_mesh(RECIPES / "mediterranean.toml") for _ in range(2))
    np.testing.assert_equal((first.vectors, first.faces, first.edges), (second.vectors, second.faces, second.edges))
    assert np.isfinite(oracles.way_km(first, oracles.triangle_sides(first), (35.5, -7.5), (43, 40)))
    lat, lon, area = first.left_out[0]
    assert (
        43 < lat < 47.5 and -8 <= lon < -1 and 2e5 < area < 3e5 and f"{area:,.0f} km² at {lat:.2f}°N" in messages.text
    )


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_every_recipe_has_a_picture_and_survives_being_written_out(path):
    recipe = MeshSettings.parse(read_toml(path)["mesh"])
    assert MeshSettings.parse(recipe.model_dump(mode="json")) == recipe and path.with_suffix(".jpg").is_file()


@pytest.mark.parametrize("experiment", ["arco_ocean", "arco_ocean_1deg", "arco_ocean_full", "oceanbench"])
def test_the_arco_ocean_experiments_use_the_120_km_mesh(experiment):
    expected = MeshSettings.parse(read_toml(RECIPES / "uniform_120km.toml")["mesh"])
    assert gco.Experiment.read(ROOT / "experiments" / f"{experiment}.toml").mesh == expected
