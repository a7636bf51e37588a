import numpy as np
import pytest
import shapely
from scipy.sparse.csgraph import connected_components, dijkstra

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.stereographic import Stereographic
from graphcast_ocean.geometry.water import Waterways, coast_segments, inside_coast, regions
from tests.mesh import oracles
from tests.mesh.seas import box, random_sea


@pytest.mark.parametrize("seed", range(4))
def test_ways_through_the_water_are_those_of_a_search_of_the_whole_grid(seed):
    sea, random = random_sea(seed), np.random.default_rng(seed)
    starts, ends = random.integers(len(sea), size=(2, 3000))
    ways = dijkstra(oracles.water_graph(sea))[starts, ends]
    limits = np.where(np.isfinite(ways), ways, 5000) * random.choice([0.3, 0.99, 1.01, 2], len(ways)) + 1e-6
    np.testing.assert_array_equal(Waterways(sea).joins(starts, ends, limits), ways <= limits)


def test_basins_join_across_the_seam():
    sea = random_sea(1)
    sea = Points(sea.grid, sea.wet & (np.abs(sea.grid.lat) < 90)[:, None])
    found, (count, expected) = sea.pack(regions(sea.grid, sea.wet)), connected_components(oracles.water_graph(sea))
    assert len(set(zip(found, expected, strict=True))) == len(set(found)) == count and found.min() == 1


def test_the_wet_side_of_the_coast_is_the_inside_of_its_lines():
    random = np.random.default_rng(0)
    sea = box(lambda lat, lon: random.random(lat.shape) < 0.5, spacing=1)
    lat, lon = random.uniform([-6, -1], [6, 21], (2000, 2)).T
    rays = shapely.linestrings(np.stack([np.c_[lat, lon], np.c_[lat + 50, lon]], axis=1))
    crossings = shapely.STRtree(shapely.linestrings(coast_segments(sea, True))).query(rays, "intersects")[0]
    np.testing.assert_array_equal(inside_coast(sea, lat, lon), np.bincount(crossings, minlength=len(lat)) % 2 == 1)


def test_the_scale_of_the_plane_is_that_of_short_geodesics():
    plane, lat, lon = Stereographic(-40, 100), np.array([-40.0, 0, 30, -60]), np.array([100.0, 359.9999, -90, 180])
    here, there = plane.project(lat, lon), plane.project(lat + 1e-4, lon + 2e-4)
    stretch = np.linalg.norm(there - here, axis=1) / oracles.SPHERE.inv(lon, lat, lon + 2e-4, lat + 1e-4)[2]
    np.testing.assert_allclose(plane.scale(here), stretch, rtol=1e-4)
