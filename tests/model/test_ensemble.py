import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.model.assembly import engine_of
from graphcast_ocean.model.inputs import find_starts
from graphcast_ocean.model.noise import lattice_positions, random_field
from graphcast_ocean.model.rollout import Rollout
from graphcast_ocean.parallel.policy import Policy
from tests.helpers import START, command, series, stored
from tests.jobs import layout_of


def test_perlin_noise_has_unit_variance_and_no_seam():
    points = Points.everywhere(Grid(np.linspace(-90, 90, 91), np.arange(0.0, 360)))
    field = jax.jit(random_field, static_argnums=(0, 2))("perlin", jax.random.key(0), 8, lattice_positions(points))
    maps = points.unpack(np.asarray(field))
    assert np.average(np.mean(field**2, axis=0), weights=points.area) == pytest.approx(1, rel=0.08)
    assert np.ptp(maps[:, [0, -1]], axis=-1).max() < 1e-3, "a pole has one value"
    steps = np.sqrt(((np.roll(maps, 1, axis=-1) - maps) ** 2).mean(axis=(0, 1)))
    assert steps.max() < 0.4 and np.abs(steps[[0, 180]] / np.median(steps) - 1).max() < 0.3
    assert abs(np.corrcoef(field[:2])[0, 1]) < 0.15


def test_members_are_reproducible_and_do_not_depend_on_their_company(ocean_model, ocean, ocean_store, tmp_path):
    many = ocean_model.forecast(ocean, ["1993-02-10", START], 2, members=9, seed=3)
    assert many.thetao.dims == ("init_time", "lead", "member", "level", "lat", "lon")
    options = "--data", ocean_store, "--start", START, "--steps", 2, "--members", 2, "--seed", 3
    assert command("forecast", ocean_model.folder, *options, "--out", tmp_path / "f.zarr").returncode == 0
    few = xr.load_dataset(tmp_path / "f.zarr")
    np.testing.assert_allclose(few.zos, many.zos[1:, :, :2], atol=1e-6)
    assert not np.allclose(ocean_model.forecast(ocean, START, 2, members=2, seed=4).zos, few.zos, equal_nan=True)
    # The model is nearly persistence, so the first step shows the perturbation.
    scale = ocean_model.run.statistics.error_scale[3]
    assert np.sqrt(many.zos[:, 0].var("member", ddof=1).mean()) == pytest.approx(0.5 * scale, rel=0.15)
    assert many.siconc.min() >= 0 and (many.zos.isnull() == ocean.zos[0].isnull()).all()


def test_members_spread_over_devices(ocean_model, ocean):
    sampler, run = ocean_model.sampler(ocean), ocean_model.run
    starts, ensemble = find_starts(sampler.record, START), ocean_model.ensemble(3, perturbation="gaussian")

    def members(layout):
        engine = engine_of(run, ocean_model.weights, run.domain, Policy("recompute", "float32", 500), layout, 4)
        return np.concatenate([frames.values for frames in Rollout(engine, sampler, starts, 1, 4, ensemble)])

    np.testing.assert_allclose(members(layout_of(4, 2)), members(layout_of()), atol=1e-5)


def test_a_network_trained_on_crps_learns_the_spread_of_a_random_walk(tmp_path):
    data = series(pd.date_range("2000-01-01", periods=330), lat=(0.0, 5), lon=(0.0, 5))
    walk = np.random.default_rng(0).normal(0, 2, 330).cumsum().astype("f4")
    data["sst"] = data.sst * 0 + walk[:, None, None]
    training = {"loss": "crps", "steps": 250, "batch": 16, "learning_rate": 0.02, "validate_every": 250}
    network = {"kind": "lean", "width": 8, "layers": 1, "noise": 4}
    model = gco.train(stored(data, tmp_path, network=network, training=training), tmp_path / "run")
    forecast = model.forecast(data, "2000-06-01", 4, members=200)
    assert forecast.attrs["ensemble_perturbation"] == "none"
    np.testing.assert_allclose(forecast.sst[0, :, :, 0, 0].std("member"), 2 * np.sqrt([1, 2, 3, 4]), rtol=0.25)


def test_settings_of_an_ensemble_are_checked(ocean_model, ocean):
    for settings, message in [({"seed": 1}, "how many members"), ({"members": 2, "format": "oceanbench"}, "no place")]:
        with pytest.raises(gco.UserError, match=message):
            ocean_model.forecast(ocean, START, **settings)
