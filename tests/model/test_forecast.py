import json
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import graphcast_ocean as gco
from tests.helpers import REFERENCE, START, experiment, series


@pytest.fixture(scope="module")
def clean(ocean_model, ocean):
    return ocean_model.forecast(ocean, START, 3)


def test_the_layout_of_a_forecast(clean, ocean):
    assert clean.thetao.dims == ("init_time", "lead", "level", "lat", "lon")
    assert list(clean.lead) == [1, 2, 3] and clean.thetao.units == "degrees_C"
    np.testing.assert_array_equal(clean.valid_time[0], pd.date_range("1993-02-21", periods=3))
    np.testing.assert_array_equal(clean.depth, ocean.depth)
    np.testing.assert_array_equal(clean.thetao[0, -1].notnull(), ocean.glorys_mask)
    assert clean.siconc.min() == 0 and clean.siconc.max() == 1


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_a_file_holds_what_memory_does(ocean_model, ocean_store, clean, tmp_path, suffix):
    out = tmp_path / f"forecast{suffix}"
    ocean_model.forecast(ocean_store, START, 3, out=out).close()
    xr.testing.assert_identical(xr.load_dataset(out), clean)
    with pytest.raises(gco.UserError, match="exists already"):
        ocean_model.forecast(ocean_store, START, 2, out=out)
    assert ocean_model.forecast(ocean_store, START, 2, out=out, overwrite=True).sizes["lead"] == 2
    with pytest.raises(gco.UserError, match="not a forecast"):
        ocean_model.forecast(ocean_store, START, 2, out=ocean_store, overwrite=True)
    assert list(tmp_path.iterdir()) == [out]


def test_memory_does_not_grow_with_the_rollout(deepmind_model, tmp_path):
    def peak(steps):
        tracemalloc.start()
        deepmind_model.forecast(REFERENCE / "example_batch.nc", "2022-01-01T06", steps, out=tmp_path / f"{steps}.nc")
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(2)
    frames_of_output = (peak(200) - peak(4)) / (23 * 480 * 4)
    assert frames_of_output < 20


def test_several_starts_give_what_each_gives_alone(ocean_model, ocean, clean):
    several = ocean_model.forecast(ocean, [np.datetime64("1993-02-22"), pd.Timestamp(START), "1993-01-05"], 3)
    xr.testing.assert_allclose(several.isel(init_time=[1]), clean, atol=1e-5)


@given(data=st.data())
def test_the_forecast_does_not_depend_on_how_the_data_is_laid_out(ocean_model, ocean, clean, data):
    def laid_out(dataset):
        dataset = dataset.isel(lat=slice(None, None, direction), level=levels).roll(lon=roll, roll_coords=True)
        dataset = dataset.assign_coords(
            lon=((dataset.lon - origin) % 360 + origin + np.float32(rounding)).assign_attrs(dataset.lon.attrs)
        )
        if seam:
            dataset = dataset.isel(lon=[*range(30), 0]).assign_coords(
                lon=[*dataset.lon.values, dataset.lon.values[0] + 360]
            )
        return dataset.transpose(..., *axes).rename(names)

    direction, levels = data.draw(st.sampled_from([1, -1])), data.draw(st.permutations(range(3)))
    roll, origin = data.draw(st.integers(0, 29)), data.draw(st.sampled_from([0, -180, 25]))
    rounding, seam = data.draw(st.sampled_from([0, 3e-5, -3e-5])), data.draw(st.booleans())
    axes, order = data.draw(st.permutations(["level", "lat", "lon"])), data.draw(st.permutations(list(ocean)))
    names = data.draw(st.sampled_from([{}, {"lat": "latitude", "lon": "longitude", "level": "k"}]))
    xr.testing.assert_equal(ocean_model.forecast(laid_out(ocean[order]), START, 3), laid_out(clean))


SAME = {
    "placeholders on land": lambda d: d.fillna(9999.0),
    "ice is NaN in open water": lambda d: d.assign(siconc=d.siconc.where(d.siconc > 0)),
    "an extra variable": lambda d: d.assign(extra=d.zos * np.nan),
    "no statics, which the run holds": lambda d: d.drop_vars("deptho"),
    "no truth after the start": lambda d: d.assign(
        {v: d[v].where(d.time <= np.datetime64(START)) for v in ("thetao", "zos")}
    ),
    "the same units spelt otherwise": lambda d: d.assign(thetao=d.thetao.assign_attrs(units="degC")),
    "other names, same standard names": lambda d: d.rename(thetao="temp", zos="ssh"),
    "levels in metres": lambda d: d.swap_dims(level="depth").drop_vars("level"),
    "stamps at noon": lambda d: d.assign_coords(time=d.time + np.timedelta64(12, "h")),
    "dask arrays": lambda d: d.chunk(time=7),
}


@pytest.mark.parametrize("case", SAME)
def test_data_that_means_the_same_gives_the_same_values(ocean_model, ocean, clean, case):
    forecast = ocean_model.forecast(SAME[case](ocean), START, 3)
    for found, expected in zip(forecast.values(), clean.values(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_latest_is_the_last_frame_that_has_a_state(ocean_model, ocean, clean):
    xr.testing.assert_equal(ocean_model.forecast(SAME["no truth after the start"](ocean), "latest", 3), clean)


def holes(ocean, count):
    zos = ocean.zos.copy()
    rows, columns = np.nonzero(ocean.glorys_mask.values[0])
    zos.values[:, rows[100 : 100 + count], columns[100 : 100 + count]] = np.nan
    return ocean.assign(zos=zos)


def test_a_few_missing_wet_points_are_filled_and_counted(ocean_model, ocean, clean, messages):
    forecast = ocean_model.forecast(holes(ocean, 2), START, 3)
    assert "no value at 2 wet points" in messages.text
    np.testing.assert_array_equal(forecast.zos.notnull(), clean.zos.notnull())


REFUSED = {
    r'"thetao" is in K .* degrees_C': lambda d: d.assign(thetao=(d.thetao + 273.15).assign_attrs(units="K")),
    r'"thetao" at .* values of about 28': lambda d: d.assign(thetao=(d.thetao + 273.15).drop_attrs()),
    r'"2t" at .* values of about': lambda d: d.assign({"2t": d["2t"].copy(data=d["2t"] - 273.15)}),
    r'"10u" at .* values of about': lambda d: d.assign({"10u": d["10u"] * 1000}),
    r'"10u" at 1993-02-21 .* no value': lambda d: d.assign({"10u": d["10u"] * np.nan}),
    r'"zos" at 1993-02-19 .* no value at 9 of': lambda d: holes(d, 9),
    r'"siconc" at 1993-02-19 .* no value': lambda d: d.assign(siconc=d.siconc * np.nan),
    r'no variable "zos". Nearest: "zoss"': lambda d: d.assign(zoss=d.zos.drop_attrs()).drop_vars("zos"),
    r"last time to which the forcing can take the forecast is 1993-02-22": lambda d: d.sel(
        time=slice(None, "1993-02-22")
    ),
    r"forecast is 1993-02-21": lambda d: d.assign({"2t": d["2t"].where(d.time <= np.datetime64("1993-02-21"))}),
    r"lacks 1993-02-19": lambda d: d.sel(time=slice(START, None)),
    r"has no frame": lambda d: d.sel(time=slice(None, "1993-02-01")),
    r"(?s)16 × 30 cells.*16 × 15 cells": lambda d: d.isel(lon=slice(None, None, 2)),
    r'needs "thetao" at 643.57 m': lambda d: d.isel(level=[0, 1]),
    r"steps by 1d, but the data's frames are 2d apart": lambda d: d.isel(time=slice(None, None, 2)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_before_anything_is_written(ocean_model, ocean, tmp_path, message):
    with pytest.raises(gco.UserError, match=message):
        ocean_model.forecast(REFUSED[message](ocean), START, 3, out=tmp_path / "forecast.zarr")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def monthly_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monthly")
    data = series(pd.date_range("2000-01", periods=72, freq="MS") + pd.Timedelta(days=14))
    data["sst"] += 5 * np.cos(np.pi * data.time.dt.month / 6)
    data.sst[:, 0, 0] = -1.8
    data.assign(flat=data.sst * 0 + 35).to_netcdf(folder / "data.nc")
    return gco.train(experiment(folder / "data.nc", ["sst", "flat"]), folder / "run"), xr.load_dataset(
        folder / "data.nc"
    )


def test_monthly_steps_and_points_that_never_vary(monthly_model):
    model, data = monthly_model
    forecast = model.forecast(data, ["2005-01", "latest"], 24)
    assert model.run.statistics.seasonal
    np.testing.assert_array_equal(forecast.valid_time[:, 1], pd.to_datetime(["2005-03-15", "2006-02-15"]))
    assert (forecast.sst[:, :, 0, 0] == np.float32(-1.8)).all() and (forecast.flat == 35).all()
    # From a January, six months on is the cold season and twelve the warm one.
    assert forecast.sst[0, 11, 1:].mean() - forecast.sst[0, 5, 1:].mean() == pytest.approx(8.7, abs=1.5)
    with pytest.raises(gco.UserError, match="has 12 frames"):
        model.forecast(data, "2005", 1)


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_other_calendars_give_the_same_forecast(monthly_model, tmp_path, calendar):
    model, data = monthly_model
    converted = data.convert_calendar(calendar, align_on="date")
    forecast = model.forecast(converted, ["2005-01", "latest"], 24, out=tmp_path / "forecast.nc")
    np.testing.assert_array_equal(forecast.sst, model.forecast(data, ["2005-01", "latest"], 24).sst)
    assert forecast.valid_time.dt.calendar == calendar


def test_a_grid_that_contains_the_models_is_cropped(monthly_model):
    model, data = monthly_model
    larger = data.reindex(lat=np.arange(-30.0, 40, 10), lon=np.arange(-180.0, 180, 10), fill_value=7.0)
    xr.testing.assert_equal(
        model.forecast(larger, ["2005-01", "latest"], 24), model.forecast(data, ["2005-01", "latest"], 24)
    )


@pytest.mark.parametrize("name", ["run.json", "weights.npz", "statistics.npz", "domain.npz", "mesh.nc"])
def test_a_damaged_run_is_refused_by_file(ocean_model, tmp_path, name):
    path = shutil.copytree(ocean_model.folder, tmp_path / "run") / name
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(gco.UserError, match=name):
        gco.load(tmp_path / "run")


def test_a_newer_format_is_refused(ocean_model, tmp_path):
    path = shutil.copytree(ocean_model.folder, tmp_path / "run") / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    with pytest.raises(gco.UserError, match="format version 2"):
        gco.load(tmp_path / "run")
