import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.data.forcings import SOLAR_CONSTANT, mean_solar_radiation
from graphcast_ocean.geometry.grid import Grid, Points
from tests.helpers import START, problem_of, read_maps, series

HOURS = pd.date_range("2000-01-01", periods=24 * 12 + 1, freq="h")


def test_coarsening_conserves_the_wet_integral_and_ignores_placeholders(tmp_path):
    data = series(2, lat=np.arange(-87.5, 90, 5), lon=np.arange(-177.5, 180, 5))
    sea = np.random.default_rng(0).random(data.sst.shape[1:]) < 0.4
    data.where(sea, 1e9).assign(sea=(("lat", "lon"), sea)).to_netcdf(tmp_path / "a.nc")
    coarse = gco.open_dataset(tmp_path, mask="sea", resolution=15)
    area = xr.DataArray(np.cos(np.deg2rad(data.lat.values))[:, None] * sea, data.sst[0].coords)
    total, wet_area = (
        (part.assign_coords(lon=part.lon % 360).sortby("lon")).coarsen(lat=3, lon=3).sum()
        for part in (area * data.sst, area)
    )
    np.testing.assert_allclose(coarse.sst, (total / wet_area).transpose("time", ...), rtol=1e-5)
    assert coarse.sst.isnull().any()


@pytest.mark.parametrize(("method", "tolerance"), [("linear", 0.01), ("nearest", 0.1), ("conservative", 0.03)])
def test_forcing_on_another_grid_is_regridded_across_the_seam(tmp_path, method, tolerance):
    def smooth(dataset):
        return 0 * dataset[next(iter(dataset))] + np.sin(np.deg2rad(dataset.lon)) + np.sin(np.deg2rad(dataset.lat))

    (state := series(3, lon=(-10.0, 0, 10))).to_netcdf(tmp_path / "state.nc")
    smooth(series(3, lat=np.arange(43.0, -44, -4), lon=np.arange(1.0, 360, 4))).to_dataset(name="wind").to_netcdf(
        tmp_path / "wind.nc"
    )
    merged = gco.open_dataset(tmp_path / "state.nc", sources=[{"path": tmp_path / "wind.nc", "regrid": method}])
    np.testing.assert_allclose(merged.wind, smooth(state), atol=tolerance)
    with pytest.raises(gco.UserError, match="does not cover"):
        gco.open_dataset(tmp_path / "wind.nc", sources=[{"path": tmp_path / "state.nc", "regrid": method}])


def test_hourly_forcing_becomes_daily_means_and_totals(tmp_path):
    series(pd.date_range("2000-01-01T12", periods=12)).to_netcdf(tmp_path / "state.nc")
    (air := series(HOURS, "t2m").assign(tp=series(HOURS, seed=1).sst)).to_netcdf(tmp_path / "air.nc")
    merged = gco.open_dataset(tmp_path / "state.nc", sources=[{"path": tmp_path / "air.nc", "aggregate": "mean"}])
    np.testing.assert_allclose(merged.t2m[1], air.t2m[24:48].mean("time"), rtol=1e-6)
    np.testing.assert_allclose(merged.tp[1], air.tp[25:49].sum("time"), rtol=1e-6)


def test_daily_frames_become_calendar_months(tmp_path):
    (data := series(100)).to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_allclose(
        gco.open_dataset(tmp_path, step="1mo", aggregate="mean"), data.resample(time="MS").mean().isel(time=slice(3))
    )


def test_hourly_accumulations_are_summed_over_the_step_but_for_sunlight(tmp_path):
    names = ["t2m", "tp", "slhf", "toa_incident_solar_radiation"]
    data = xr.merge(series(HOURS, name, seed=n) for n, name in enumerate(names))
    for name in names[2:]:
        data[name].attrs["GRIB_stepType"] = "accum"
    record = problem_of(data, tmp_path, names[:2], task={"forcing": names[2:], "step": "6h"}).record
    for name, hours in zip(names, (1, 6, 6, 1), strict=True):
        np.testing.assert_allclose(
            read_maps(record, name, record.clock.ticks[[12]])[0, 0], data[name][13 - hours : 13].sum("time"), rtol=1e-6
        )


def test_accumulations_of_only_some_hours_are_not_added_up(tmp_path):
    series(HOURS[::6], "tp", GRIB_stepType="accum").to_netcdf(tmp_path / "a.nc")
    with pytest.raises(gco.UserError, match="Download every hour"):
        gco.open_dataset(tmp_path, step="1d", aggregate="mean")


def test_a_forecast_regrids_its_data_to_the_model(ocean_model, ocean, tmp_path):
    finer = ocean.isel(lon=np.arange(30).repeat(3)).assign_coords(lon=np.arange(-4.0, 356, 4))
    finer.drop_encoding().to_netcdf(tmp_path / "finer.nc")
    with pytest.raises(gco.UserError, match="regrid"):
        ocean_model.forecast(tmp_path / "finer.nc", START, 3)
    forecast = ocean_model.forecast({"path": tmp_path / "finer.nc", "regrid": "conservative"}, START, 3)
    xr.testing.assert_allclose(forecast, ocean_model.forecast(ocean, START, 3), atol=1e-4)


def test_an_angle_enters_as_sine_and_cosine(tmp_path):
    data = series(20).assign(mwd=series(20, seed=1).sst * 100 % 360)
    record = problem_of(data, tmp_path, ["sst"], task={"forcing": ["mwd"]}).record
    radians = np.deg2rad(data.mwd[3])
    np.testing.assert_allclose(
        read_maps(record, "mwd", record.clock.ticks[3]), [np.sin(radians), np.cos(radians)], atol=1e-6
    )


@pytest.mark.parametrize("resolution", [{}, {"resolution": 2}], ids=["native", "coarsened"])
@pytest.mark.parametrize("at_sea", [np.nan, 0.0])
def test_river_mouths_reach_the_sea_with_their_total(tmp_path, resolution, at_sea):
    data = series(20, lat=np.arange(12.0), lon=np.arange(16.0))
    discharge = (0 * data.sst).where(data.lon >= 8, at_sea)
    # Two rivers that grow as they flow west to the coast.
    discharge[:, 2, 8:] = np.linspace(100, 30, 8)
    discharge[:, 9, 8:] = np.linspace(7, 0, 8)
    data = data.where(data.lon < 8).assign(dis24=discharge)
    record = problem_of(data, tmp_path, ["sst"], task={"forcing": ["dis24"]}, data=resolution).record
    moved = read_maps(record, "dis24", record.clock.ticks[0])[0]
    assert sorted(moved[moved > 0]) == [7, 100]
    assert record.domain.points.grid.lon[np.nonzero(moved > 0)[1]].min() > 6


def test_the_earth_intercepts_a_quarter_of_the_solar_constant():
    points, days = Points.everywhere(Grid.regular(3)), np.arange(0, 365.25, 365.25 / 24)
    for duration in (1 / 24, 0.25, 1):
        assert np.average(
            mean_solar_radiation(days, duration, points).mean(axis=0), weights=points.area
        ) == pytest.approx(SOLAR_CONSTANT / 4, rel=2e-3)


def test_land_stays_land_in_sea_ice_that_is_coarsened_and_averaged(tmp_path):
    data = series(pd.date_range("2000-01-01", periods=60), lat=np.arange(51.0, 66, 2), lon=np.arange(1.0, 16, 2))
    ice = xr.full_like(data.sst, 0.8).where((data.lat > 58) & (data.lon > 8))
    xr.Dataset({"zos": data.sst.where(data.lon > 8), "siconc": ice}).to_netcdf(tmp_path / "both.nc")
    ice.to_dataset(name="siconc").to_netcdf(tmp_path / "alone.nc")
    for name, open_water in (("both", 0), ("alone", np.nan)):
        found = gco.open_dataset(tmp_path / f"{name}.nc", resolution=8, aggregate="mean", step="1mo").siconc.load()
        assert found[:, :, 0].isnull().all()
        np.testing.assert_array_equal(found[:, 0, 1], [open_water] * 2)
        np.testing.assert_allclose(found[:, 1, 1], 0.8, rtol=1e-6)
