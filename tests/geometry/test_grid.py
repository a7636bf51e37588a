import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.relief import ocean_depth


@pytest.mark.parametrize("lat", [np.linspace(-90, 90, 19), np.arange(-85.0, 90, 10)])
def test_cells_tile_the_sphere(lat):
    grid = Grid(lat, np.arange(0.0, 360, 5))
    assert grid.is_global
    assert grid.cell_area().sum() == pytest.approx(4 * np.pi)


@given(west=st.integers(-360, 360), columns=st.integers(2, 36), seed=st.integers(0, 99))
def test_a_grid_is_found_in_its_own_axes_in_any_order(west, columns, seed):
    random = np.random.default_rng(seed)
    lat, lon = random.permutation(np.arange(-20.0, 30, 10)), random.permutation(west + 10.0 * np.arange(columns))
    grid = Grid.from_coordinates(lat, lon + random.uniform(-3e-5, 3e-5, columns))
    np.testing.assert_allclose(np.diff(grid.lon), 10, atol=1e-4)
    assert grid.is_periodic == (columns == 36)
    rows, found = grid.find_in(lat, lon)
    np.testing.assert_array_equal(lat[rows], grid.lat)
    np.testing.assert_allclose(np.cos(np.deg2rad(lon[found] - grid.lon)), 1)


def test_a_finer_grid_is_another_grid():
    fine = Grid.regular(5)
    assert Grid.regular(10).find_in(fine.lat, fine.lon) is None


def test_packing_keeps_wet_values_and_neighbours_close():
    grid = Grid.regular(2)
    points, values = Points(grid, ocean_depth(grid) > 0), np.random.default_rng(0).normal(size=grid.shape)
    np.testing.assert_array_equal(points.unpack(points.pack(values)), np.where(points.wet, values, np.nan))
    blocks = points.rows[:9984].reshape(-1, 64), points.columns[:9984].reshape(-1, 64)
    assert max(np.median(np.ptp(block, axis=1)) for block in blocks) <= 16


@pytest.mark.parametrize(
    ("lat", "lon", "wet"), [(0, 200, True), (43, 34, True), (35, 18, True), (40, 51, False), (47, 2, False)]
)
def test_the_relief_has_seas_but_not_the_caspian(lat, lon, wet):
    assert (ocean_depth(Grid(np.array([lat], float), np.array([lon], float))).item() > 0) == wet
