import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import graphcast_ocean as gco
from graphcast_ocean.evaluation import saved
from graphcast_ocean.evaluation.bootstrap import difference_interval
from tests.evaluation.cases import forecast_of, noisy, remembering, table
from tests.helpers import series

MONTHS = pd.date_range("1990-01", periods=72, freq="MS")
GLOBE = {"lat": np.arange(-75.0, 76, 30), "lon": np.arange(0.0, 360, 45)}


@pytest.mark.parametrize(
    "region, inside",
    [
        ("global", lambda at: at.lat > -90),
        ("tropics", lambda at: abs(at.lat) <= 20),
        ("greenwich", lambda at: (at.lat > 0) & ((at.lon >= 315) | (at.lon <= 45))),
    ],
)
def test_scores_equal_plain_xarray(region, inside):
    data = remembering(MONTHS, **GLOBE)
    data.sst[:, 3, 0] = np.nan
    forecast = forecast_of(data, range(60, 68), 3, lambda truth: 0.5 * truth + 5.2)
    found = table(gco.score(forecast, data, regions=["greenwich=0,90,-45,45"]), region)
    truth, start = data.sst.sel(time=forecast.valid_time), data.sst.sel(time=forecast.init_time)
    by_month = data.sst[:60].groupby("time.month").mean()
    normal = by_month.sel(month=forecast.valid_time.dt.month)
    anomaly = data.sst.groupby("time.month") - by_month
    past, first = anomaly.values[:57], anomaly.sel(time=forecast.init_time)
    slope = np.stack([(past * anomaly.values[lag : 57 + lag]).sum(0) / (past**2).sum(0) for lag in (1, 2, 3)])

    def mean(array, over=("init_time", "lat", "lon")):
        return array.where(inside(data)).weighted(np.cos(np.deg2rad(data.lat))).mean(over)

    systems = {
        "model": forecast.sst,
        "persistence": start,
        "climatology": normal,
        "anomaly_persistence": normal + first,
        "damped_anomaly_persistence": normal + first * xr.DataArray(slope, dims=("lead", "lat", "lon")),
    }
    rmse = {system: mean((values - truth) ** 2) ** 0.5 for system, values in systems.items()}
    for system, values in systems.items():
        close = {"atol": 2e-4 if system.startswith("damped") else 1e-5}
        by_start = mean((values - truth) ** 2, ("lat", "lon")) ** 0.5
        np.testing.assert_allclose(found[system, "rmse"], rmse[system], **close)
        np.testing.assert_allclose(found[system, "rmse_averaged"], by_start.mean("init_time"), **close)
        np.testing.assert_allclose(found[system, "mae"], mean(abs(values - truth)), **close)
        np.testing.assert_allclose(found[system, "bias"], mean(values - truth), **close)
        if system != "climatology":
            ours, theirs = values - normal, truth - normal
            acc = mean(ours * theirs) / (mean(ours**2) * mean(theirs**2)) ** 0.5
            np.testing.assert_allclose(found[system, "acc"], acc, **close)
        if system != "model":
            np.testing.assert_allclose(found["model", f"skill_vs_{system}"], 1 - rmse["model"] / rmse[system], **close)
            low, middle, high = (found["model", f"rmse_difference{end}_vs_{system}"] for end in ("_low", "", "_high"))
            np.testing.assert_allclose(middle, rmse["model"] - rmse[system], **close)
            assert (low < middle).all() and (middle < high).all()
    np.testing.assert_allclose(found["model", "drift"], mean(forecast.sst - start), atol=1e-5)
    np.testing.assert_allclose(found["model", "true_drift"], mean(truth - start), atol=1e-5)


def test_the_published_ersst_baselines(real_data):
    data = gco.open_dataset(real_data / "ersst").load()
    forecast = forecast_of(data, range(47 * 12, 47 * 12 + 54), 6).assign_attrs(training_period="1960/2001")
    found = table(gco.score(forecast, data), "global")
    expected = {
        "persistence": [1.049, 2.710, 3.693],
        "climatology": [0.577, 0.580, 0.586],
        "anomaly_persistence": [0.304, 0.498, 0.605],
        "damped_anomaly_persistence": [0.297, 0.460, 0.530],
    }
    for system, values in expected.items():
        np.testing.assert_allclose(found[system, "rmse"][[1, 3, 6]], values, atol=6e-4)


def test_damping_between_the_lags_of_a_long_rollout_is_as_good_as_a_fit_at_them():
    data = remembering(300, 0.9)
    forecast = forecast_of(data, range(240, 276, 6), 24)
    every, some = (table(gco.score(own, data)) for own in (forecast, forecast.sel(lead=[9, 14, 17, 21, 24])))
    fitted = some["damped_anomaly_persistence", "rmse"]
    np.testing.assert_allclose(every["damped_anomaly_persistence", "rmse"][fitted.index], fitted, rtol=0.01)


def test_an_angle_errs_the_short_way_round():
    data = series(30, "mwd") * 0 + 355
    found = table(gco.score(forecast_of(data, [20], 1, lambda truth: truth - 350), data))
    assert found["model", "rmse", 1] == pytest.approx(10, abs=1e-3)


@pytest.mark.parametrize("hole", [np.nan, np.inf, 9.97e36])
def test_a_wet_point_that_is_never_forecast_is_reported_and_helps_no_system(hole, messages):
    data = series(30)
    data.sst[:, 1, 0] *= 30
    forecast = forecast_of(data, [20, 21], 2, noisy(1))
    whole = table(gco.score(forecast, data.where((data.lat != 0) | (data.lon != 0))))
    assert (whole["model", "missing_fraction"] == 0).all() and "no value" not in messages.text
    forecast.sst[:, :, 1, 0] = hole
    found = table(gco.score(forecast, data))
    np.testing.assert_allclose(found["model", "missing_fraction"], 1 / (4 + 8 * np.cos(np.deg2rad(10))), rtol=1e-6)
    assert 'has no value over part of the wet area: "sst" (up to 8.42%' in messages.text
    for system in ("model", "persistence"):
        np.testing.assert_allclose(found[system, "rmse"], whole[system, "rmse"], rtol=1e-6)


def test_a_long_rollout_keeps_its_drift_beyond_the_truth(messages):
    data = series(30) * 0 + 10
    found = table(
        gco.score(forecast_of(data, [20, 21], 5, lambda truth: truth + truth.lead / 4), data.isel(time=slice(23)))
    )
    assert list(found["model", "rmse"].index) == [1, 2] and "7 of 10 forecast frames have no truth" in messages.text
    np.testing.assert_allclose(found["model", "drift"], np.arange(1, 6) / 4, rtol=1e-6)
    assert found["model", "true_drift"].to_dict() == {1: 0}


@settings(max_examples=6)
@given(st.integers(1, 9), st.permutations(range(12, 21)))
def test_scores_depend_neither_on_blocks_nor_on_the_order_of_starts(block, order):
    data = series(24)
    forecast = forecast_of(data, range(12, 21), 1, noisy(1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saved, "_BLOCK_BYTES", block * data.sst[0].nbytes)
        found = gco.score(forecast.sel(init_time=data.time.values[order]), data)
    pd.testing.assert_frame_equal(found, gco.score(forecast, data), atol=1e-5)


def test_memory_does_not_grow_with_the_number_of_starts(monkeypatch):
    monkeypatch.setattr(saved, "_BLOCK_BYTES", 1 << 18)
    data = series(330, lat=np.arange(64.0), lon=np.arange(128.0))

    def peak(starts):
        forecast = forecast_of(data, range(starts), 2)
        tracemalloc.start()
        gco.score(forecast, data)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    few, many = peak(80), peak(320)
    assert many < 1.1 * few


@pytest.mark.parametrize("memory", [0, 0.7])
def test_intervals_hold_the_true_difference_about_as_often_as_they_say(memory):
    noise = lfilter([np.sqrt(1 - memory**2)], [1, -memory], np.random.default_rng(0).normal(size=(400, 100)))
    ones = np.ones((52, 1))
    low, high = np.array([difference_interval(4 + 0.4 * row[-52:, None], ones, ones)[:, 0] for row in noise]).T
    assert 0.9 <= ((low <= 1) & (high >= 1)).mean() <= 0.98


def test_intervals_pair_the_systems_and_need_several_starts():
    hard = np.random.default_rng(0).uniform(1, 9, (20, 1))
    low, high = difference_interval(1.02 * hard, hard, np.ones((20, 1)))
    assert 0 < low < high < 0.03
    assert np.isnan(difference_interval(hard[:7], 2 * hard[:7], np.ones((7, 1)))).all()


@pytest.mark.parametrize(
    "region, message",
    [("artic", 'Nearest: "arctic"'), ("a=1,2,3", "must be NAME="), ("a=9,1,0,5", "south, north"), ("ibi", "no wet")],
)
def test_a_wrong_region_is_refused(region, message):
    with pytest.raises(gco.UserError, match=message):
        gco.score(forecast_of(series(9), [5], 1), series(9), regions=[region])
