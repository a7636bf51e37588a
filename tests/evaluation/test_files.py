"""Other people's forecasts, as they lay them out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.evaluation.contender import OCEAN_NAMES
from graphcast_ocean.evaluation.truth import Recent
from tests.evaluation.cases import forecast_of, noisy, table
from tests.helpers import START, series

DAY = np.timedelta64(1, "D")


@pytest.fixture(scope="module")
def truth(ocean):
    return ocean[["thetao", "zos"]].swap_dims(level="depth").drop_vars("level").isel(time=slice(25))


@pytest.fixture(scope="module")
def forecast(truth):
    return forecast_of(truth, [15, 17, 19], 3, noisy(0.1))


@pytest.fixture(scope="module")
def expected(forecast, truth):
    return gco.score(forecast, truth)


def as_oceanbench(forecast):
    own = forecast.assign_coords(init_time=forecast.init_time + DAY, lead=forecast.lead - 1).drop_vars("valid_time")
    own = own.assign_coords(lon=(own.lon + 180) % 360 - 180).sortby("lon")
    return own.rename(init_time="first_day_datetime", lead="lead_day_index", lat="latitude", lon="longitude")


def as_weatherbench(forecast):
    """With the analysis at lead zero, and longitude before latitude."""
    own = forecast.drop_vars("valid_time").reindex(lead=[0, 1, 2, 3], fill_value=0)
    own = own.assign_coords(lead=own.lead * DAY).rename(init_time="time", lead="prediction_timedelta")
    return own.transpose(..., "lon", "lat")


def as_grib(forecast):
    own = forecast.assign_coords(lead=("lead", 24.0 * forecast.lead.values, {"units": "hours"}), number=0)
    return own.rename(init_time="time", lead="step").isel(lat=slice(None, None, -1), step=[2, 0, 1], depth=[2, 1, 0])


def with_extras(forecast):
    """Placeholders on land, a mask, and a variable that the truth lacks."""
    return forecast.fillna(0).assign(
        mask=forecast.zos[0, 0].notnull().reset_coords(drop=True), extra=forecast.zos.drop_attrs()
    )


def same(found, expected):
    names = {standard: short for short, standard in OCEAN_NAMES.items()}
    found = found.replace({"variable": names}).sort_values(list(found.columns[:-1]), ignore_index=True)
    pd.testing.assert_frame_equal(found, expected.sort_values(list(found.columns[:-1]), ignore_index=True), atol=1e-6)


@pytest.mark.parametrize(
    "layout, suffix", [(as_oceanbench, "zarr"), (as_weatherbench, "zarr"), (as_grib, "nc"), (with_extras, "nc")]
)
def test_every_layout_scores_alike(layout, suffix, forecast, truth, expected, tmp_path):
    path, dataset = tmp_path / f"forecast.{suffix}", layout(forecast).drop_encoding()
    dataset.to_netcdf(path) if suffix == "nc" else dataset.to_zarr(path, zarr_format=2)
    same(gco.score(path, truth), expected)
    same(gco.score(dataset, truth), expected)


def test_a_file_for_each_start_under_standard_names(forecast, truth, expected, tmp_path):
    renamed = as_oceanbench(forecast).drop_attrs().rename({name: OCEAN_NAMES[name] for name in forecast.data_vars})
    for start in range(3):
        renamed.isel(first_day_datetime=start).to_netcdf(tmp_path / f"week{start}.nc")
    same(gco.score(tmp_path / "week*.nc", truth), expected)


def test_a_reference_in_oceanbenchs_layout_is_the_truth_but_a_forecast_is_not(forecast, truth, expected, tmp_path):
    as_oceanbench(forecast_of(truth, [15, 17, 19], 3)).to_netcdf(tmp_path / "reference.nc")
    errors = "system == 'model' and metric in ('rmse', 'bias')"
    same(gco.score(forecast, tmp_path / "reference.nc").query(errors), expected.query(errors))
    with pytest.raises(gco.UserError, match="two different frames for 1993-01-19"):
        gco.score(forecast, as_oceanbench(forecast))


def test_several_systems_meet_the_same_cases(forecast, truth, messages):
    other = noisy(0.3, seed=2)(forecast).isel(init_time=[0, 2], lead=[0, 1], depth=[0, 2], lat=slice(1, None))
    scores = gco.score({"ours": forecast, "theirs": other[["thetao"]]}, truth)
    alone = gco.score(forecast[["thetao"]].sel(other.drop_vars("valid_time").coords), truth)
    both = "metric == 'rmse' and system != 'theirs'"
    same(scores.query(both).replace({"system": {"ours": "model"}}), alone.query(both))
    found = table(scores)
    np.testing.assert_allclose(found["theirs", "skill_vs_ours"], 1 - found["theirs", "rmse"] / found["ours", "rmse"])
    for fact in ("2, while ours has 3", "at 2 of 3 levels", "lacks them: zos", "grid that theirs covers"):
        assert fact in messages.text


def test_twelve_hourly_leads_meet_six_hourly_truth():
    data = series(pd.date_range("2000", periods=20, freq="6h"))
    own = forecast_of(data, [3, 4], 4, lambda truth: truth + truth.lead).sel(lead=[2, 4])
    own = own.assign_coords(lead=own.lead * np.timedelta64(6, "h")).rename(
        lead="prediction_timedelta", init_time="time"
    )
    np.testing.assert_allclose(table(gco.score(own, data))["model", "rmse"][[1, 2]], [2, 4], rtol=1e-6)


def test_forecasts_with_different_steps_meet_at_the_leads_that_they_share():
    """Neither states its step, but their valid times show it."""
    data = series(pd.date_range("2000", periods=20, freq="6h"))
    fine = forecast_of(data, [3, 4], 4, lambda truth: truth + truth.lead)
    found = table(gco.score({"coarse": fine.sel(lead=[2, 4]).assign_coords(lead=[1, 2]), "fine": fine}, data))
    for system in ("coarse", "fine"):
        assert found[system, "rmse"].to_dict() == pytest.approx({2: 2, 4: 4})


def test_our_own_exports_score_as_the_native_forecast(ocean_model, ocean):
    native, exported = (ocean_model.forecast(ocean, START, 2, format=name) for name in ("native", "weatherbench"))
    np.testing.assert_allclose(gco.score(exported, ocean).value, gco.score(native, ocean).value, atol=1e-6)


def test_open_water_without_ice_is_no_hole(ocean):
    data = ocean[["zos", "siconc"]].isel(time=slice(4))
    found = table(gco.score(forecast_of(data.siconc.where(data.siconc > 0), [1], 1), data))
    assert found["model", "rmse", 1] == found["model", "missing_fraction", 1] == 0


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda own: own.isel(lead=0, drop=True), "is not a forecast"),
        (lambda own: own.rename(lead="step"), 'units such as "hours"'),
        (lambda own: own.isel(lead=[0, 0]), "each only once"),
        (lambda own: own.isel(init_time=[0, 0]), "two frames for"),
        (lambda own: own.rename(sst="other"), "none of the variables"),
        (lambda own: own.assign(sst=own.sst.assign_attrs(units="K")), "forecasts it in K"),
        (lambda own: own.assign_coords(lon=own.lon + 1), "Forecasts need one grid"),
        (lambda own: own.assign_coords(init_time=own.init_time + 99 * DAY), "none of the forecast's valid times"),
        (lambda own: [own.isel(init_time=[0]), own.isel(init_time=[1])], "No start is common"),
        (lambda own: [own.assign_attrs(step="2d"), own.assign_attrs(step="3d")], "steps by 3d"),
        (lambda own: {"persistence": own}, "cannot name a system"),
        (lambda own: "absent.nc", "No file matches"),
    ],
)
def test_a_mistake_is_named(spoil, message):
    data = series(9, units="degC")
    with pytest.raises(gco.UserError, match=message):
        gco.score(spoil(forecast_of(data, [3, 4], 2)), data)


def test_a_run_and_its_forecast_score_alike(ocean_model, ocean, tmp_path):
    from_run = gco.evaluate(ocean_model, tmp_path, steps=3)
    forecast = ocean_model.forecast(ocean, ["1993-02-24", "1993-02-25", "1993-02-26"], 3)
    pd.testing.assert_frame_equal(gco.score(forecast, ocean), from_run, rtol=1e-4, atol=1e-5)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), from_run, rtol=1e-5)
    assert list(from_run.columns) == ["system", "variable", "level", "region", "lead", "metric", "value"]
    page = (tmp_path / "report.html").read_text()
    assert "The data is simulated" in page and "climatology (unreliable)" in page


def test_a_run_beside_a_file_on_a_wider_sea(ocean_model, ocean, tmp_path):
    """The truth has water where the run has land, which the run must own up to."""
    wider = ocean.drop_vars("glorys_mask").assign(zos=ocean.zos.fillna(0))
    ocean_model.forecast(ocean, ["1993-02-24", "1993-02-26"], 2, out=tmp_path / "saved.nc")
    scores = gco.evaluate([ocean_model.folder, tmp_path / "saved.nc"], tmp_path, wider, oceanbench=False)
    found = table(scores.query("variable == 'zos'").reset_index())
    land = ocean.zos[0].isnull().weighted(np.cos(np.deg2rad(ocean.lat))).mean()
    np.testing.assert_allclose(found["ocean", "missing_fraction"], [land, land], atol=0.005)
    np.testing.assert_allclose(found["ocean", "rmse"], found["saved", "rmse"], rtol=1e-5)
    assert not (tmp_path / "oceanbench.csv").exists()


def test_later_data_is_scored_whole(ocean_model, ocean, tmp_path):
    later = ocean.isel(time=slice(7)).assign_coords(time=pd.date_range("1999", periods=7))
    gco.evaluate(ocean_model, tmp_path, later, 3, oceanbench=False)
    assert "from 1999-01-02 to 1999-01-04" in (tmp_path / "report.html").read_text()


def test_a_short_period_gets_the_steps_that_fit_or_is_told_how_many_do(ocean_model, messages):
    """The test period has six frames."""
    assert set(gco.score(ocean_model).lead) == {1, 2, 3, 4, 5} and "end at step 5" in messages.text
    with pytest.raises(gco.UserError, match=r"from 1993-02-24 to 1993-03-01.\nAsk for --steps 5 or fewer"):
        gco.score(ocean_model, steps=10)
    with pytest.raises(gco.UserError, match=r"it has no frame.\nGive a longer --period"):
        gco.score(ocean_model, period=("2001", "2002"))


def test_a_run_is_scored_on_its_validation_period(ocean_model, ocean):
    forecast = ocean_model.forecast(ocean, ["1993-02-18", "1993-02-20"], 2)
    found = gco.score(ocean_model, steps=2, period="validation", every=2)
    pd.testing.assert_frame_equal(found, gco.score(forecast, ocean), rtol=1e-4, atol=1e-5)


def test_leads_from_zero_take_their_step_from_the_valid_times():
    data = series(pd.date_range("2000-01-01", periods=12, freq="6h"))
    forecast = forecast_of(data[["sst"]].isel(time=slice(None, None, 2)), [0, 1], 2)
    start = data.isel(time=[0, 2]).rename(time="init_time").expand_dims(lead=[0], axis=1)
    start = start.assign_coords(valid_time=start.init_time.expand_dims(lead=[0], axis=1))
    scores = gco.score(xr.concat([start, forecast], "lead"), data, tail=0)
    np.testing.assert_array_equal(scores.query("system == 'model' and metric == 'rmse'").value, [0, 0])


def test_each_true_frame_is_read_once_and_then_let_go():
    wanted, read = np.arange(20)[:, None] + np.arange(5), []
    recent = Recent(lambda ticks: read.extend(ticks) or list(-ticks), wanted, 1)
    for tick in wanted.ravel():
        assert recent(np.array([tick])) == [-tick] and len(recent._held) < 5
    assert read == list(range(24))
