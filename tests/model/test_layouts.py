"""The exported layouts. Where the values matter, the data itself stands in for a model's predictions."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import graphcast_ocean as gco
from graphcast_ocean.data.sample_ocean import ARCO_DEPTHS
from graphcast_ocean.data.vertical import Levels
from graphcast_ocean.model.layouts import weatherbench_layout
from graphcast_ocean.model.submission import at_depths
from tests.helpers import REFERENCE, START, series
from tests.model.exports import analytic_ocean, exported, temperature

SIX = [0.494, 47.374, 92.326, 222.475, 318.127, 541.089]


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_weatherbench_holds_the_forecast_on_its_own_axes(deepmind_model, tmp_path, suffix):
    data = gco.open_dataset(REFERENCE / "example_batch.nc")
    starts, out = ["2022-01-01T06", "2022-01-01T12"], tmp_path / f"forecast{suffix}"
    native = deepmind_model.forecast(data, starts, 2)
    awkward = (
        data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon").sortby(["lat", "level"], ascending=False)
    )
    awkward = awkward.rename({"2m_temperature": "t2m", "geopotential": "z"})
    deepmind_model.forecast(awkward, starts, 2, out=out, format="weatherbench").close()
    found = xr.load_dataset(out)
    assert found.geopotential.dims == ("time", "prediction_timedelta", "level", "latitude", "longitude")
    assert found.level.dtype == np.int64 and found.prediction_timedelta[0] == pd.Timedelta(hours=6)
    np.testing.assert_array_equal(found.time + found.prediction_timedelta, native.valid_time)
    expected = native.sortby(["level", "lat", "lon"])
    for ours, theirs in (
        ("level", "level"),
        ("lat", "latitude"),
        ("lon", "longitude"),
        *zip(native, native, strict=True),
    ):
        np.testing.assert_array_equal(found[theirs], expected[ours])
    assert deepmind_model.forecast(data, starts, 1, out=out, overwrite=True).sizes["lead"] == 1


def test_weatherbench_gets_long_names_and_depths_in_metres(ocean_model, ocean):
    np.testing.assert_allclose(ocean_model.forecast(ocean, START, 1, format="weatherbench").level, ocean.depth)
    air = series(8, "2t", lon=(-10.0, 0, 10)).assign(t=lambda d: d["2t"])
    found = exported(air, weatherbench_layout)
    assert list(found) == ["2m_temperature", "t"] and list(found.longitude) == [0, 10, 350]
    np.testing.assert_array_equal(found.t[0, 0], air.t[2].roll(lon=-1))
    with pytest.raises(gco.UserError, match="fixed durations"):
        exported(series(pd.date_range("2000", periods=9, freq="MS")), weatherbench_layout)


def test_a_quarter_degree_model_is_exported_cell_for_cell():
    data = analytic_ocean(np.arange(-80, -70, 0.25), np.arange(175, 186, 0.25))
    found = exported(data)
    assert found.thetao.dims == ("first_day_datetime", "lead_day_index", "depth", "latitude", "longitude")
    assert found.first_day_datetime[0] == np.datetime64("2024-01-03") and list(found.lead_day_index) == [0, 1]
    np.testing.assert_array_equal(found.latitude, np.arange(-78, -70, 0.25))
    np.testing.assert_array_equal(found.longitude, [*np.arange(-180, -174, 0.25), *np.arange(175, 180, 0.25)])
    np.testing.assert_allclose(found.depth, sorted({*np.round(list(ARCO_DEPTHS.values()), 3), *SIX}), atol=1e-3)
    own = data.sel(time=["2024-01-03", "2024-01-04"], lat=found.latitude, lon=found.longitude % 360)
    np.testing.assert_array_equal(found.zos[0], own.zos)
    np.testing.assert_array_equal(found.thetao[0].sel(depth=data.depth, method="nearest"), own.thetao)
    # The profile is linear, so interpolation is exact; on the shelf, 155.85 m is the deepest wet level.
    deep, shelf = (found.thetao[0, 0].sel(latitude=lat, longitude=179) for lat in (-77, -71))
    np.testing.assert_allclose(deep, temperature(0, deep.depth, -77, 179), atol=1e-5)
    assert shelf.sel(depth=222.475, method="nearest") == shelf.sel(depth=155.85, method="nearest")
    assert shelf.sel(depth=slice(300, None)).isnull().all()


@pytest.mark.parametrize(("spacing", "first"), [(1.0, 0.0), (0.75, 0.0), (1.0, 0.5)])
def test_other_grids_are_regridded_across_the_seam(spacing, first):
    data = analytic_ocean(np.arange(-6 + first, 6, spacing), np.arange(first, 360, spacing), land=False)
    found = exported(data).thetao[0, 1, 0]
    np.testing.assert_array_equal(found.latitude, np.arange(-79.5, 90))
    np.testing.assert_array_equal(found.longitude, np.arange(-179.5, 180))
    inner = found.sel(latitude=slice(-4, 4))
    np.testing.assert_allclose(inner, temperature(1, inner.depth, inner.latitude, inner.longitude), atol=6e-3)
    assert found.sel(latitude=slice(7, None)).isnull().all()


@given(data=st.data())
def test_depths_agree_with_numpys_interpolation(data):
    levels = np.array(sorted(data.draw(st.sets(st.integers(1, 900), min_size=2, max_size=8))), float)
    wet, depth = data.draw(st.integers(1, len(levels))), data.draw(st.integers(int(levels[0]), 1000)) + 0.5
    values = np.where(np.arange(len(levels) + 1) < wet, np.sin(np.append(levels, 0)), np.nan)
    reach = levels[min(wet, len(levels) - 1)]
    expected = np.interp(depth, levels[:wet], values[:wet]) if depth < reach else np.nan
    np.testing.assert_allclose(
        at_depths(values[None, :, None], Levels.of("depth", levels), np.array([depth])), expected
    )


def test_depths_below_the_model_and_other_weekdays_are_announced(messages):
    data = analytic_ocean(np.arange(0.5, 4), np.arange(0.5, 4), land=False).isel(depth=slice(1, 7))
    found = exported(data.assign_coords(time=data.time + np.timedelta64(36, "h")))
    assert "do not reach OceanBench's 222.48, 318.13, 541.09 m" in messages.text
    assert "first predicts Thursday 2024-01-04" in messages.text
    assert found.first_day_datetime[0] == np.datetime64("2024-01-04")
    np.testing.assert_array_equal(found.thetao[:, :, 0], found.thetao[:, :, 1])
    assert found.thetao.sel(depth=slice(200, None)).isnull().all()


def test_a_model_that_oceanbench_cannot_score_is_refused(ocean_model, deepmind_model, ocean):
    with pytest.raises(gco.UserError, match='no such "so"'):
        ocean_model.forecast(ocean, format="oceanbench")
    with pytest.raises(gco.UserError, match="steps by 6h"):
        deepmind_model.forecast(ocean, format="oceanbench")
    with pytest.raises(gco.UserError, match='Nearest: "oceanbench"'):
        ocean_model.forecast(ocean, format="OceanBench")
    data = analytic_ocean(np.arange(0.5, 4), np.arange(0.5, 4), land=False)
    with pytest.raises(gco.UserError, match='"thetao" in degrees_C, but the model has K'):
        exported(data.assign(thetao=data.thetao.assign_attrs(units="K")))
