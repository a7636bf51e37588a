from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import ndimage

from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.graph.nearest import inner_points, nearest_edges
from graphcast_ocean.networks.architecture import Architecture
from graphcast_ocean.networks.interface import Geometry
from graphcast_ocean.networks.raster import Raster
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.networks.unet import Level, _convolved
from graphcast_ocean.parallel.policy import Policy

GLOBE = Grid(np.linspace(-80, 80, 11), np.arange(48) * 7.5)
POLICY = Policy("recompute", "float32", 500)


def network(points, **settings):
    settings = NetworkSettings(**{"kind": "unet", "width": 4, "blocks": 2} | settings).resolved(points, False, False)
    architecture, random = Architecture.of(settings, 2, 1), np.random.default_rng(0)
    weights = {n: random.normal(n.endswith("scale"), 0.3, s).astype("f4") for n, s in architecture.shapes().items()}
    return weights, jax.jit(lambda weights, x, geometry: architecture.network(weights)(x, geometry))


def on_maps(weights, apply, maps, wet):
    points = Points(GLOBE, wet)
    x = points.pack(maps).T[None].astype("f4")
    return points.unpack(np.asarray(apply(weights, x, Geometry(None, POLICY, Raster.of(points))))[0, :, 0])


@pytest.mark.parametrize(("blocks", "circular"), [(4, True), (2, False)])
def test_the_padded_unet_commutes_with_a_roll_by_its_stride(blocks, circular):
    random, stride = np.random.default_rng(0), 2**blocks
    wet, maps = random.random(GLOBE.shape) < 0.7, random.normal(size=(2, *GLOBE.shape))
    unet = network(Points(GLOBE, wet), blocks=blocks, circular=circular)
    expected = np.roll(on_maps(*unet, maps, wet), stride, -1)
    found = on_maps(*unet, np.roll(maps, stride, -1), np.roll(wet, stride, -1))
    assert np.allclose(found, expected, atol=1e-3, equal_nan=True) == circular
    assert np.nanstd(expected) > 0.01


@pytest.mark.parametrize(("ours", "theirs"), [("constant", "constant"), ("reflect", "mirror")])
def test_a_convolution_is_scipys_with_the_same_padding(ours, theirs):
    random = np.random.default_rng(0)
    maps, kernel = random.normal(size=(5, 7)).astype("f4"), random.normal(size=(3, 3)).astype("f4")
    expected = ndimage.correlate(np.tile(maps, 3), kernel, mode=theirs)[:, 7:14]
    found = _convolved(maps[None, ..., None], kernel.reshape(9, 1), Level(None, ours, "wrap"))
    np.testing.assert_allclose(found[0, ..., 0], expected, atol=1e-5)


def test_pooling_takes_the_mean_of_wet_cells_on_a_grid_of_any_size():
    wet = np.array([[1, 0, 0, 0, 1], [1, 0, 0, 0, 0], [0, 1, 0, 0, 0]], bool)
    maps = np.where(wet, np.arange(15.0).reshape(3, 5), 0)[None, ..., None]
    pooled, level = Level(wet[..., None], "constant", "constant").pooled(maps)
    np.testing.assert_array_equal(pooled[0, ..., 0], [[2.5, 0, 4], [11, 0, 0]])
    np.testing.assert_array_equal(level.wet[..., 0], [[1, 0, 1], [1, 0, 0]])


def test_the_raster_is_the_grid_and_its_gradient_the_way_back():
    random = np.random.default_rng(0)
    points = Points(GLOBE, random.random(GLOBE.shape) < 0.6)
    values, cotangent = random.normal(size=(2, len(points))).astype("f4"), random.normal(size=(2, *GLOBE.shape))
    maps, pull_back = jax.vjp(lambda values: Raster.of(points).to_grid(values, -1), values)
    np.testing.assert_array_equal(maps, points.unpack(values, land=0))
    np.testing.assert_array_equal(pull_back(cotangent.astype("f4"))[0], points.pack(cotangent.astype("f4")))


def graph_geometry(points, spacing):
    inner = inner_points(points, spacing)
    crossings = nearest_edges(points, inner, spacing), nearest_edges(inner, points, spacing)
    return Geometry(None, POLICY, Raster.of(inner), crossings)


def test_every_weight_learns_but_an_auto_encoders_skips():
    grid = Grid(np.arange(7.0), np.arange(13.0))
    points = Points(grid, np.random.default_rng(0).random(grid.shape) < 0.8)
    (weights, apply), geometry = network(points, kind="graph_unet", blocks=1), graph_geometry(points, 1.0)
    x = np.random.default_rng(1).normal(size=(2, len(points), 2)).astype("f4")

    def unused(geometry):
        gradient = jax.grad(lambda weights: (apply(weights, x, geometry) ** 2).sum())(weights)
        return [name for name, part in gradient.items() if not np.all(part)]

    assert unused(geometry) == []
    assert unused(replace(geometry, skips=False)) == ["up.0.enter.first.1"]


def test_a_graph_unet_computes_nearly_the_same_function_on_a_finer_grid():
    coarse, fine = (Points.everywhere(Grid.covering((0, 24), (0, 32), spacing, 10**6)) for spacing in (1 / 3, 1 / 9))
    weights, apply = network(coarse, kind="graph_unet", blocks=1, resolution=1.0)

    def result(points):
        x = np.stack([np.sin(points.lat / 4), np.cos(points.lon / 5)], axis=-1)[None].astype("f4")
        return points.unpack(np.asarray(apply(weights, x, graph_geometry(points, 1.0)))[0, :, 0])

    # At the centres of the inner cells, where both grids have a point.
    expected, found = result(coarse)[1::3, 1::3], result(fine)[4::9, 4::9]
    assert np.corrcoef(expected.ravel(), found.ravel())[0, 1] > 0.9
