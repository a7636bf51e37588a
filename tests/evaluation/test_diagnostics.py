"""OceanBench's diagnostics on cases whose answers are known."""

import gsw
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import graphcast_ocean as gco
from graphcast_ocean.evaluation.forecasts import score_oceanbench
from graphcast_ocean.evaluation.oceanbench.geostrophy import Geostrophy
from graphcast_ocean.evaluation.oceanbench.mixed_layer import MixedLayer
from graphcast_ocean.evaluation.oceanbench.particles import Particles
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.geometry.sphere import unit_vectors
from tests.evaluation.cases import forecast_of
from tests.helpers import series

DEPTHS = np.array([0.5, 10, 30, 50, 100, 220, 320, 540])
SEAS = Grid(np.linspace(-60, 64, 32), np.linspace(0, 62, 32))


@pytest.fixture(scope="module")
def mixed_layer():
    return MixedLayer(SEAS, DEPTHS)


def test_two_layers_mix_down_to_the_first_level_of_the_lower_one(mixed_layer):
    below = np.arange(32) % 7 + 1
    heat = np.where(np.arange(8)[:, None, None] < below, 20, 19.8) + np.zeros(SEAS.shape)
    heat[:, 0], heat[:, 1], heat[3:, 1], heat[:, 2] = 20, 20, np.nan, np.nan
    heat[:, 3] = np.where(heat[:, 3] < 20, 19.95, 20)
    depth = mixed_layer(heat.astype("f4"), np.where(np.isnan(heat), np.nan, 35).astype("f4"))
    np.testing.assert_array_equal(depth[4:], np.broadcast_to(DEPTHS[below], (28, 32)))
    # One layer; one layer on a shelf; land; a step of only 0.013 kg/m³.
    np.testing.assert_array_equal(depth[:4], np.broadcast_to([[540], [30], [np.nan], [540]], (4, 32)))


@given(st.integers(0, 999), st.floats(-5, 45), st.floats(-1, 50))
def test_the_mixed_layer_is_that_of_exact_density_in_every_column(mixed_layer, seed, warmth, saltiness):
    random, depths = np.random.default_rng(seed), DEPTHS[:, None, None]
    heat, salt = (random.normal(mean, 0.02, (8, *SEAS.shape)).astype("f4") for mean in (warmth, saltiness))

    def excess():
        absolute = gsw.SA_from_SP(salt, depths, SEAS.lon, SEAS.lat[:, None]).clip(0)
        density = gsw.pot_rho_t_exact(absolute, heat, depths, 0)
        return density - density[0] - 0.03

    # Half of the columns come within rounding of the threshold, on either side of it.
    for _ in range(3):
        salt[1, ::2] -= excess()[1, ::2] / 0.77
    dense = excess() >= 0
    np.testing.assert_array_equal(mixed_layer(heat, salt), np.where(dense.any(0), DEPTHS[dense.argmax(0)], 540))


@pytest.mark.parametrize("centre", [40, -40])
def test_a_gaussian_eddy_turns_as_geostrophy_says(centre):
    grid = Grid(centre + np.arange(-4, 4, 0.05), np.arange(-5, 5, 0.05))
    lat, lon, radius, height = np.deg2rad(grid.lat)[:, None], np.deg2rad(grid.lon), 100e3, 0.3
    east, north = 6371e3 * np.cos(lat) * lon, 6371e3 * (lat - np.deg2rad(centre))
    level = height * np.exp(-(east**2 + north**2) / (2 * radius**2))
    turning = 9.81 / (2 * 7.2921e-5 * np.sin(lat)) * level / radius**2
    expected = turning * (north - east * np.sin(lat) * lon), -turning * east
    np.testing.assert_allclose(Geostrophy(grid)(level.astype("f4")), expected, atol=2e-3 * np.abs(expected).max())


def test_geostrophy_passes_the_seam_and_leaves_out_the_equator_and_the_poles():
    grid = Grid.regular(5)
    level = np.random.default_rng(0).normal(size=grid.shape).astype("f4")
    currents = np.asarray(Geostrophy(grid)(level))
    np.testing.assert_allclose(Geostrophy(grid)(np.roll(level, 9, 1)), np.roll(currents, 9, 2), rtol=1e-6)
    assert list(grid.lat[np.isnan(currents).any(axis=(0, 2))]) == [-90, 0, 90]


@pytest.mark.parametrize("stretch", [0, 0.2], ids=["even", "uneven"])
def test_a_solid_body_rotation_turns_every_particle_about_its_axis(stretch):
    lat = np.arange(-80.0, 81)
    grid = Grid(lat + stretch * np.sin(lat / 5), np.arange(360.0))
    axis, place = unit_vectors(np.array(50.0), np.array(20.0)), unit_vectors(grid.lat[:, None], grid.lon)
    east = unit_vectors(0 * grid.lon, grid.lon + 90)
    velocity = 2 * np.cross(axis, place)
    currents = np.stack([(velocity * east).sum(-1), (velocity * np.cross(place, east)).sum(-1)]).astype("f4")
    particles = Particles(grid)
    positions = first = particles.released(np.broadcast_to((abs(grid.lat) < 60)[:, None], grid.shape))[:, ::20]
    # The speed grows steadily from nothing, so three days turn the globe as far as 4.5 days at 2 m/s.
    for day in range(3):
        positions = particles.a_day_later(positions, day * currents, (day + 1) * currents)
    angle, start = np.deg2rad(2 * 4.5 * 86400 / (60 * 1852)), unit_vectors(*np.asarray(first, float))
    along = (start @ axis)[:, None] * axis
    expected = along + np.cos(angle) * (start - along) + np.sin(angle) * np.cross(axis, start)
    # They travel up to 780 km.
    assert 6371 * np.linalg.norm(unit_vectors(*np.asarray(positions, float)) - expected, axis=1).max() < 0.15
    assert np.asarray(positions)[1].max() > 360


def test_the_table_of_a_forecast_with_known_errors(messages):
    """Still water, and a forecast with a northward current, a warm top layer and an error that varies by start."""
    coords = {
        "time": pd.date_range("2024", periods=6),
        "depth": DEPTHS,
        "lat": np.arange(20.0, 30),
        "lon": np.arange(8.0),
    }
    flat = xr.DataArray(np.zeros((6, 8, 10, 8), "f4"), coords)
    truth = xr.Dataset(
        {"thetao": flat + 20, "so": flat + 35, "uo": flat, "vo": flat, "zos": flat[:, 0].drop_vars("depth")}
    )
    forecast = forecast_of(truth, [0, 2], 3)
    forecast["vo"] = forecast.vo + 0.5
    forecast["thetao"] = forecast.thetao + (forecast.depth < 40)
    forecast["zos"] = forecast.zos + xr.DataArray([1, 3], dims="init_time")
    found = score_oceanbench(forecast, truth).query("metric != 'missing_fraction'").set_index("variable")
    np.testing.assert_allclose(found.value["zos"], 2)
    np.testing.assert_allclose(found.value["thetao"], [1, 0, 0, 0, 0, 0] * 3)
    np.testing.assert_allclose(found.value["mixed_layer_depth"], 540 - 50)
    np.testing.assert_allclose(found.value[["geostrophic_u", "geostrophic_v"]], 0)
    # The northern row leaves the grid, and no longer counts.
    np.testing.assert_allclose(found.value["lagrangian_drift"], 43.2 * 111 / 111.12 * np.array([1, 2]), rtol=1e-4)
    assert list(found.lead["lagrangian_drift"]) == [2, 3] and "100 m for 92.3 m" in messages.text


@pytest.mark.parametrize("data", [series(5), series(5, "zos", units="cm")], ids=["sst", "centimetres"])
def test_what_oceanbench_does_not_score_is_refused(data):
    with pytest.raises(gco.UserError, match="daily steps of thetao"):
        score_oceanbench(forecast_of(data, [1], 2), data)


def test_a_fill_value_counts_as_missing():
    data = series(6, "zos", units="m")
    filled, missing = (
        score_oceanbench(forecast_of(data, [0, 1], 2, lambda own, v=value: (own + 1).where(own.lon > 0, v)), data)
        for value in (9.97e36, np.nan)
    )
    pd.testing.assert_frame_equal(filled, missing)
    np.testing.assert_allclose(filled.query("variable == 'zos' and metric == 'rmsd'").value, 1, rtol=1e-5)
