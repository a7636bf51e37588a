import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.graph.edges import EdgeRules, connect, node_features
from graphcast_ocean.graph.graph import build_graph
from graphcast_ocean.graph.tables import PADDING, row_table
from graphcast_ocean.mesh.icosahedral import icosahedral_mesh
from graphcast_ocean.networks.architecture import Architecture
from graphcast_ocean.networks.blocks import product
from graphcast_ocean.networks.interface import Geometry
from graphcast_ocean.networks.messages import collect, spread
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.parallel.policy import Policy
from tests.plain import plain_graphcast


class Case:
    def __init__(self, grid, refinement, layers, kind="graphcast"):
        random = np.random.default_rng(0)
        self.points = Points(grid, random.random(grid.shape) < 0.7)
        self.mesh = icosahedral_mesh(refinement, self.points)
        self.edges, self.architecture = (
            connect(self.mesh, self.points, EdgeRules()),
            Architecture.of(NetworkSettings(kind=kind, width=8, layers=layers), 5, 3),
        )
        shapes = self.architecture.shapes()
        self.weights = {
            name: random.normal(name.endswith("scale"), 0.4, shape).astype("f4") for name, shape in shapes.items()
        }
        self.x = random.normal(size=(2, len(self.points), 5)).astype("f4")

    def fast(self, chunk_edges=10**6, precision="float32", name="recompute", keep_edge_terms=False):
        geometry = Geometry(
            build_graph(self.mesh, self.points, self.edges, chunk_edges),
            Policy(name, precision, chunk_edges, keep_edge_terms),
        )

        def apply(weights, x):
            network = self.architecture.network(weights)
            return network(x, network.prepare(geometry))

        return apply

    def plain(self, weights, x):
        features = node_features(self.points), node_features(self.mesh)
        return jax.vmap(lambda sample: plain_graphcast(weights, sample, self.edges, *features))(x)

    def output_and_gradient(self, apply):
        def loss(weights, x):
            return jnp.sin(output := apply(weights, x)).mean(), output

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(self.weights, self.x)


@pytest.fixture(scope="module")
def case():
    return Case(Grid.regular(10), 2, 4)


@pytest.fixture(scope="module")
def expected(case):
    return case.output_and_gradient(case.plain)


@pytest.mark.parametrize(
    "policy", [{"name": "keep"}, {"chunk_edges": 230, "keep_edge_terms": True, "name": "regroup"}], ids=str
)
def test_output_and_gradients_are_those_of_the_plain_formulation(case, expected, policy):
    found = case.output_and_gradient(case.fast(**policy))
    chex.assert_trees_all_close(found, expected, rtol=2e-3, atol=2e-5)
    assert all(np.all(gradient != 0) for gradient in found[0][0].values()), "every parameter gets a gradient"


def test_lean_layers_are_the_plain_lean_formulation():
    case = Case(Grid.regular(15), 2, 3, "lean")
    found = case.output_and_gradient(case.fast(chunk_edges=230))
    chex.assert_trees_all_close(found, case.output_and_gradient(case.plain), rtol=2e-3, atol=2e-5)
    assert all(np.all(gradient != 0) for gradient in found[0][0].values()), "every parameter gets a gradient"


def test_bfloat16_stays_close_and_returns_float32(case, expected):
    output = jax.jit(case.fast(precision="bfloat16"))(case.weights, case.x)
    assert output.dtype == jnp.float32
    assert 0 < np.std(output - expected[1]) < 0.05 * np.std(expected[1])


def test_neither_pass_scatters(case):
    program = str(jax.make_jaxpr(jax.grad(lambda w: case.fast(300)(w, case.x).sum()))(case.weights))
    assert "gather" in program and "scatter" not in program


def test_a_perturbation_travels_exactly_as_far_as_the_graph_allows():
    case = Case(Grid(np.arange(0.0, 30, 1.5), np.arange(0.0, 90, 1.5)), 5, 2)
    encoder, processor, decoder = (
        sparse.csr_array((np.ones(len(e.senders)), (e.receivers, e.senders))) for e in case.edges
    )
    apply = jax.jit(case.fast(500))
    for point in (0, 333, 700):
        nodes = np.zeros(len(case.mesh))
        nodes[encoder[:, [point]].nonzero()[0]] = 1
        for _ in range(2):
            nodes += processor @ nodes
        allowed = decoder @ nodes[: decoder.shape[1]] > 0
        perturbed = case.x.copy()
        perturbed[0, point] += 5
        changed = np.any(apply(case.weights, perturbed) != apply(case.weights, case.x), axis=-1)
        assert 1 < allowed.sum() < len(allowed) and not changed[1].any()
        np.testing.assert_array_equal(changed[0], allowed)


@settings(max_examples=8)
@given(count=st.integers(1, 40), items=st.integers(1, 600), seed=st.integers(0, 99))
def test_tables_sum_by_owner_whatever_the_degrees(count, items, seed):
    random = np.random.default_rng(seed)
    owners = np.where(random.random(items) < 0.1, PADDING, (count * random.random(items) ** 4).astype(int))
    owners[0], values = 0, random.integers(-9, 9, (items, 2)).astype("f4")
    matrix, table = (owners == np.arange(count)[:, None]).astype("f4"), row_table(owners, count)
    np.testing.assert_array_equal(total := jax.jit(collect)(values, table), matrix @ values)
    np.testing.assert_array_equal(jax.jit(spread)(total, table), matrix.T @ total)


def test_a_wide_product_has_the_gradients_of_a_plain_one():
    x, kernel = (np.random.default_rng(0).normal(size=shape).astype("f4") for shape in ((5, 3, 7), (7, 256)))

    def derivatives(times):
        """The pull-back, and the pull-back of that, by which DW-MSE takes a directional derivative."""
        result, pull_back = jax.vjp(lambda x, kernel: jnp.sin(times(x, kernel)), x, kernel)
        return pull_back(result), jax.vjp(pull_back, result)[1]((x, kernel))

    found, expected = (jax.jit(derivatives, static_argnums=0)(times) for times in (product, jnp.matmul))
    chex.assert_trees_all_close(found, expected, atol=1e-4)
