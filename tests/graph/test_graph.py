import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from graphcast_ocean import UserError
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.graph.edges import EdgeRules, connect, node_features
from graphcast_ocean.graph.graph import build_graph
from graphcast_ocean.mesh.icosahedral import icosahedral_mesh
from graphcast_ocean.mesh.mesh import Mesh
from tests.helpers import REFERENCE


def test_the_graph_is_deepminds():
    expected, mesh = np.load(REFERENCE / "expected_graph.npz"), icosahedral_mesh(2)
    points = Points.everywhere(Grid(np.linspace(-90, 90, 16), np.arange(1.0, 360, 12)))
    distance, node = KDTree(expected["mesh_xyz"]).query(mesh.vectors)
    assert distance.max() < 1e-6 and len(set(node)) == len(expected["mesh_xyz"])
    np.testing.assert_allclose(node_features(points), expected["grid_node_features"][points.cells], atol=1e-6)
    numbers = {"grid2mesh": (points.cells, node), "mesh": (node, node), "mesh2grid": (node, points.cells)}
    for (name, (sender, receiver)), edges in zip(
        numbers.items(), connect(mesh, points, EdgeRules(deepmind_ties=True)), strict=True
    ):
        ours = sender[edges.senders] * 1000 + receiver[edges.receivers]
        theirs = expected[f"{name}_senders"] * 1000 + expected[f"{name}_receivers"]
        np.testing.assert_array_equal(np.sort(ours), np.sort(theirs))
        np.testing.assert_allclose(
            edges.features[ours.argsort()], expected[f"{name}_edge_features"][theirs.argsort()], atol=1e-5
        )


@pytest.mark.parametrize("refinement", [1, 3, 5])
def test_imported_models_decode_from_trimeshs_closest_triangle(refinement):
    mesh, points = icosahedral_mesh(refinement), Points.everywhere(Grid.regular(3))
    surface = trimesh.Trimesh(mesh.vectors.astype(np.float32), mesh.faces, process=False)
    closest = trimesh.proximity.closest_point(surface, points.vectors.astype(np.float32))[2]
    np.testing.assert_array_equal(
        connect(mesh, points, EdgeRules(deepmind_ties=True)).decoder.senders, mesh.faces[closest].ravel()
    )


def test_points_on_a_side_are_settled_whatever_the_numbering():
    mesh, points = icosahedral_mesh(3), Points.everywhere(Grid.regular(6))
    shuffled = Mesh(mesh.lat, mesh.lon + 1e-13, np.roll(mesh.faces[::-1], 1, axis=1), mesh.long_edges)
    first, second = (np.sort(connect(m, points, EdgeRules()).decoder.senders.reshape(-1, 3)) for m in (mesh, shuffled))
    np.testing.assert_array_equal(first, second)


def test_points_outside_a_mesh_are_refused():
    region = Points.everywhere(Grid(np.arange(30.0, 40), np.arange(10.0)))
    with pytest.raises(UserError, match="outside the mesh"):
        connect(icosahedral_mesh(4, region), Points.everywhere(Grid.regular(10)), EdgeRules())


@pytest.mark.parametrize(("spacing", "refinement", "chunk"), [(2, 4, 2048), (1, 4, 16384), (1, 5, 10**6)])
def test_padding_stays_under_one_and_a_half(spacing, refinement, chunk):
    mesh, points = icosahedral_mesh(refinement), Points.everywhere(Grid.regular(spacing))
    graph = build_graph(mesh, points, connect(mesh, points, EdgeRules()), chunk)
    for rows in (graph.encoder, graph.processor, graph.decoder):
        assert rows.is_edge.size < 1.5 * rows.is_edge.sum()
