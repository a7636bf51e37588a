"""Run by `.ci/seamsh`, in an environment that has GDAL's bindings."""

from importlib.util import find_spec

import numpy as np
import pytest

import graphcast_ocean as gco
from tests.helpers import ROOT
from tests.mesh import oracles

pytestmark = pytest.mark.skipif(not find_spec("seamsh"), reason="seamsh is not installed; .ci/seamsh runs these")


def test_seamsh_keeps_every_sea_at_the_size_asked_for(capfd):
    recipe = ROOT / "meshes" / "uniform_120km.toml"
    mesh = gco.make_mesh(recipe, overrides=["triangulator=seamsh"])
    assert not capfd.readouterr().out
    sides = oracles.triangle_sides(mesh)
    parts, lengths = oracles.parts(mesh, sides), oracles.km(mesh, sides[:, 0], mesh, sides[:, 1])
    assert oracles.is_well_shaped(mesh)
    assert len({parts[oracles.node_at(mesh, at)[0]] for at in (oracles.ATLANTIC, *oracles.SEAS.values())}) == 1
    assert max(oracles.node_at(mesh, at)[1] for at in oracles.SEAS.values()) < 120
    assert oracles.way_km(mesh, mesh.edges, oracles.CARIBBEAN, oracles.GULF_OF_PANAMA) > 10_000
    for lat in (0, -60):
        assert np.median(lengths[np.abs(mesh.lat[sides[:, 0]] - lat) < 3]) == pytest.approx(120, rel=0.15)


def test_seamsh_meshes_separate_basins_as_gmsh_does_and_the_same_twice():
    field = {"criterion": "coast_distance", "between": [20, 200], "sizes": [20, 80]}
    recipe = {"region": {"lat": [30, 47.5], "lon": [-8, 42]}, "fields": [field], "smallest_basin": 1e5}
    first, second, by_gmsh = (gco.make_mesh(recipe | {"triangulator": name}) for name in ("seamsh", "seamsh", "gmsh"))
    np.testing.assert_equal((first.vectors, first.edges), (second.vectors, second.edges))
    assert len(first) != len(by_gmsh) and len(first) == pytest.approx(len(by_gmsh), rel=0.1)
    for at in ((45.5, -5), (35, 18), (43, 34)):
        assert oracles.node_at(first, at)[1] < 80
    assert oracles.is_well_shaped(first)
