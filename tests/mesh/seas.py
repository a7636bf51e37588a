"""Small made-up seas, and what a mesh owes to any sea."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.graph.edges import EdgeRules, connect
from graphcast_ocean.mesh.recipe import MeshSettings
from tests.mesh import oracles


def build(points=None, **recipe):
    return MeshSettings.parse(recipe).build(points)


def world(spacing):
    return Points(grid := Grid.regular(spacing), ocean_depth(grid) > 0)


def box(is_wet=lambda lat, lon: lat < 99, spacing=0.25, east=20):
    """From 5°S to 5°N and from Greenwich eastward, where a degree is 111 km both ways."""
    grid = Grid.covering((-5, 5), (0, east), spacing, 10**6)
    return Points(grid, is_wet(*grid.centres))


def random_sea(seed):
    """Global for odd seeds; otherwise a region anywhere, which may cross Greenwich or the date line."""
    random = np.random.default_rng(seed)
    lat, lon = random.uniform(-85, 55) + np.arange(24), random.uniform(0, 360) + np.arange(36) * random.choice([1, 2])
    grid = Grid.regular(7.5) if seed % 2 else Grid.from_coordinates(lat, lon)
    relief = ndimage.gaussian_filter(
        random.normal(size=grid.shape), random.choice([0.7, 1.5]), mode=("nearest", "wrap")
    )
    return Points(grid, relief > np.quantile(relief, random.uniform(0.25, 0.5)))


def served_edges(mesh, points):
    encoder, _, decoder = edges = connect(mesh, points, EdgeRules())
    np.testing.assert_array_equal(decoder.receivers, np.arange(len(points)).repeat(3))
    assert set(encoder.senders) == set(range(len(points)))
    local = mesh.sizes[KDTree(mesh.vectors).query(points.vectors)[1]]
    assert (oracles.km(mesh, decoder.senders, points, decoder.receivers) <= 2.001 * local.repeat(3)).all()
    assert oracles.detours(points, mesh, encoder.receivers, points, encoder.senders).max() <= 1
    assert oracles.detours(points, mesh, decoder.senders, points, decoder.receivers).max() <= 1
    return edges
