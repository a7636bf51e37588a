import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from tests.helpers import series


def forecast_of(data, starts, steps, make):
    """`make` turns the truth at [init_time, lead] into the forecast."""
    index = xr.DataArray(np.asarray(starts)[:, None] + np.arange(1, steps + 1), dims=("init_time", "lead"))
    truth = (
        data.isel(time=index)
        .rename(time="valid_time")
        .assign_coords(init_time=data.time.values[starts], lead=np.arange(1, steps + 1))
    )
    return make(truth)


def table(scores):
    return scores.set_index(["system", "metric", "lead"]).value.sort_index()


def test_scores_equal_plain_xarray():
    data = series(pd.date_range("1990-01", periods=72, freq="MS"), lat=(10.0, 40, 70))
    data.sst[:, 0, 0] = np.nan
    forecast = forecast_of(data, range(60, 68), 3, lambda truth: 0.5 * truth + 5.2)
    found, truth = table(gco.score(forecast, data)), data.sst.sel(time=forecast.valid_time)
    normal = data.sst[:60].groupby("time.month").mean().sel(month=forecast.valid_time.dt.month)
    start = data.sst.sel(time=forecast.init_time)
    start_normal = data.sst[:60].groupby("time.month").mean().sel(month=forecast.init_time.dt.month)

    def mean(array):
        return array.weighted(np.cos(np.deg2rad(data.lat))).mean(["init_time", "lat", "lon"])

    systems = {
        "model": forecast.sst,
        "persistence": start,
        "climatology": normal,
        "anomaly_persistence": start - start_normal + normal,
    }
    for system, values in systems.items():
        np.testing.assert_allclose(found[system, "rmse"], mean((values - truth) ** 2) ** 0.5, rtol=1e-5)
        np.testing.assert_allclose(found[system, "bias"], mean(values - truth), atol=1e-5)
    ours, theirs = forecast.sst - normal, truth - normal
    np.testing.assert_allclose(
        found["model", "acc"], mean(ours * theirs) / (mean(ours**2) * mean(theirs**2)) ** 0.5, rtol=1e-5
    )


def test_the_published_ersst_baselines(real_data):
    data = gco.open_dataset(real_data / "ersst").load()
    forecast = forecast_of(data, range(47 * 12, 47 * 12 + 54), 6, lambda truth: truth).assign_attrs(
        training_period="1960/2001"
    )
    found = table(gco.score(forecast, data))
    expected = {
        "persistence": [1.049, 2.710, 3.693],
        "climatology": [0.577, 0.580, 0.586],
        "anomaly_persistence": [0.304, 0.498, 0.605],
    }
    for system, values in expected.items():
        np.testing.assert_allclose(found[system, "rmse"][[1, 3, 6]], values, atol=6e-4)


def test_an_angle_errs_the_short_way_round():
    data = series(30, "mwd") * 0 + 355
    found = table(gco.score(forecast_of(data, [20], 1, lambda truth: truth - 350), data))
    assert found["model", "rmse", 1] == pytest.approx(10, abs=1e-3)


def test_a_hole_in_the_forecast_is_refused_and_missing_truth_is_reported(messages):
    data = series(30)
    forecast = forecast_of(data, [20, 21], 3, lambda truth: truth + 1)
    found = table(gco.score(forecast, data.isel(time=slice(23))))
    assert list(found["model", "rmse"].index) == [1, 2] and "3 of 6 forecast frames have no truth" in messages.text
    forecast.sst[1, 2, 0, 0] = np.nan
    with pytest.raises(gco.UserError, match="no value at some wet points at lead 3"):
        gco.score(forecast, data)


def test_a_run_and_its_forecast_score_alike(ocean_model, ocean, tmp_path):
    from_run = gco.evaluate(ocean_model, tmp_path, steps=3)
    forecast = ocean_model.forecast(ocean, ["1993-02-24", "1993-02-25", "1993-02-26"], 3)
    pd.testing.assert_frame_equal(gco.score(forecast, ocean), from_run, rtol=1e-4, atol=1e-6)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), from_run, rtol=1e-5)
    assert list(from_run.columns) == ["system", "variable", "level", "region", "lead", "metric", "value"]
    page = (tmp_path / "report.html").read_text()
    assert (
        "The data is simulated" in page and "climatology (unreliable)" in page and "http" not in page.split("base64")[0]
    )


def test_later_data_is_scored_whole(ocean_model, ocean, tmp_path):
    gco.evaluate(
        ocean_model, tmp_path, ocean.isel(time=slice(7)).assign_coords(time=pd.date_range("1999", periods=7)), 3
    )
    assert "from 1999-01-02 to 1999-01-04" in (tmp_path / "report.html").read_text()


def test_the_report_says_when_a_baseline_wins_and_keeps_names_inert(tmp_path):
    name = "=<script>$x_$"
    data = series(30, name, units="$\\frac$")
    gco.evaluate(forecast_of(data, [20, 21], 3, lambda truth: truth + 9 * (truth.lead > 1)), tmp_path, data)
    page = (tmp_path / "report.html").read_text()
    assert "climatology (unreliable) beats the model at leads 2–3. The model wins at lead 1." in page
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert set(pd.read_csv(tmp_path / "scores.csv").variable) == {f"'{name}"}
