from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.cli.evaluate import evaluate
from graphcast_ocean.evaluation.forecasts import score_oceanbench
from tests.evaluation.cases import ensemble_of, forecast_of, printed, table
from tests.helpers import series

OF_MEMBERS = "metric.str.contains('crps|spread|rank')"


def ranks(found, members, lead=1):
    return [found["model", f"rank_{rank}", lead] for rank in range(members + 1)]


def test_ensemble_scores_equal_their_definitions_and_the_rest_are_the_means():
    data = series(30, lat=(0.0, 30, 60))
    data.sst[:, 1, 1] = np.nan
    forecast = ensemble_of(forecast_of(data, [20, 22, 23], 2) + 0.3, 4, 0.7)
    scores = gco.score(forecast, data)
    found, x, o = table(scores), forecast.sst, data.sst.sel(time=forecast.valid_time)

    def mean(array):
        return array.where(o.notnull()).weighted(np.cos(np.deg2rad(data.lat))).mean(("init_time", "lat", "lon"))

    pairs = abs(x - x.rename(member="other")).sum(("member", "other")) / (2 * 4 * 3)
    spread = mean(x.var("member", ddof=1)) ** 0.5
    np.testing.assert_allclose(found["model", "crps"], mean(abs(x - o).mean("member") - pairs), rtol=1e-5)
    np.testing.assert_allclose(found["model", "spread"], spread, rtol=1e-5)
    np.testing.assert_allclose(found["model", "spread_skill"], 1.25**0.5 * spread / found["model", "rmse"], rtol=1e-5)
    np.testing.assert_allclose(ranks(found, 4, 2), [mean((x < o).sum("member") == r)[1] for r in range(5)], atol=1e-6)
    others = scores.query(f"not {OF_MEMBERS}").reset_index(drop=True)
    pd.testing.assert_frame_equal(others, gco.score(forecast.mean("member"), data), atol=1e-5)


@pytest.mark.parametrize("members", [2, 9])
def test_a_perfect_ensemble_of_any_size_is_calibrated_and_has_the_gaussians_crps(members):
    data = series(21, lat=np.arange(30.0), lon=np.arange(60.0))
    found = table(gco.score(ensemble_of(0 * forecast_of(data, range(20), 1) + 10, members, 1), data, tail=0))
    assert found["model", "crps", 1] == pytest.approx(1 / np.sqrt(np.pi), rel=0.02)
    assert found["model", "spread_skill", 1] == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(ranks(found, members), 1 / (members + 1), atol=0.01)


def test_ties_are_shared_and_angles_wrap():
    data = xr.merge([0 * series(3), 0 * series(3, "mwd")])
    offsets = xr.Dataset({"sst": ("member", [0, 0, 1]), "mwd": ("member", [350, 0, 10])})
    scores = gco.score(forecast_of(data, [0], 1) + offsets, data)
    np.testing.assert_allclose(ranks(table(scores.query("variable == 'sst'"), "domain"), 3), [1 / 3] * 3 + [0], 1e-6)
    found = table(scores.query("variable == 'mwd'"), "domain")
    assert (found["model", "rmse", 1], found["model", "spread", 1]) == pytest.approx((0, 10), abs=1e-3)


@pytest.mark.parametrize("hole", [np.nan, np.inf, 9.97e36])
def test_a_cell_that_one_member_lacks_is_reported_as_missing(hole):
    data = series(5, lat=(-10.0, 10))
    forecast = ensemble_of(forecast_of(data, [1, 2], 1), 3, 1)
    forecast.sst[:, :, 2, 0, 0] = hole
    found = table(gco.score(forecast, data))
    assert found["model", "missing_fraction", 1] == pytest.approx(1 / 8)
    assert sum(ranks(found, 3)) == pytest.approx(1) and found["model", "crps", 1] < 1


def test_files_and_other_names_for_members_score_alike(tmp_path):
    data = series(15)
    forecast = ensemble_of(forecast_of(data, [11, 12], 2), 3, 1)
    for start in range(2):
        own = forecast.isel(init_time=[start]).rename(member="number").transpose("number", ...)
        own.assign_coords(number=[1, 2, 3]).to_netcdf(tmp_path / f"{start}.nc")
    pd.testing.assert_frame_equal(gco.score(tmp_path, data), gco.score(forecast, data))
    assert gco.score(forecast.isel(member=[0]), data).query(OF_MEMBERS).empty
    forecast.isel(init_time=[1], member=[0, 1]).to_netcdf(tmp_path / "2.nc")
    with pytest.raises(gco.UserError, match=r"2\.nc has 2 members, but .*0\.nc has 3"):
        gco.score(tmp_path, data)
    with pytest.raises(gco.UserError, match="has no members"):
        gco.score(forecast.isel(member=[]), data)


def test_oceanbench_scores_the_mean():
    data = series(4, "zos", lat=(20.0, 30, 40))
    forecast = ensemble_of(forecast_of(data, [1], 1), 3, 1)
    pd.testing.assert_frame_equal(
        score_oceanbench(forecast, data), score_oceanbench(forecast.mean("member"), data), rtol=1e-4
    )


@pytest.mark.parametrize("batch", [2, 4])
def test_a_run_scores_as_its_ensemble_forecast_however_members_are_batched(ocean_model, ocean, batch, monkeypatch):
    """Three members need more than one batch of two, and a batch of four holds members of two starts."""
    options = {"members": 3, "seed": 7, "perturbation_scale": 2.0}
    expected = gco.score(ocean_model.forecast(ocean, ["1993-02-24", "1993-02-25", "1993-02-26"], 3, **options), ocean)
    whole = ocean_model.rollout
    monkeypatch.setattr(ocean_model, "rollout", lambda *given, **named: replace(whole(*given, **named), batch=batch))
    pd.testing.assert_frame_equal(gco.score(ocean_model, steps=3, **options), expected, rtol=1e-4, atol=1e-5)
    assert (expected.query("metric == 'spread' and variable == 'zos'").value > 0).sum() == 3 * 4


def test_the_command_scores_a_run_as_an_ensemble(ocean_model, tmp_path):
    options = ("--members", 3, "--seed", 7, "--perturbation", "perlin", "--perturbation-scale", 2, "--tail", 0)
    printed(evaluate, ocean_model.folder, "--steps", 3, *options, "--no-oceanbench", "--out", tmp_path)
    expected = gco.score(ocean_model, steps=3, members=3, seed=7, perturbation_scale=2, tail=0)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), expected, rtol=1e-5)


def test_members_are_refused_for_a_forecast():
    with pytest.raises(gco.UserError, match="members applies to a run"):
        gco.score(forecast_of(series(5), [1], 1), series(5), members=4)
    with pytest.raises(TypeError, match="'step'"):
        gco.score(forecast_of(series(5), [1], 1), series(5), step=4)
