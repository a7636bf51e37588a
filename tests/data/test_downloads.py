"""Real files as their producers' portals deliver them."""

import numpy as np
import pytest

import graphcast_ocean as gco

VALUES = [
    ("copernicus/global-analysis-*.nc", "thetao", 5.4348, 54.667, -53.5, 15.81, None),
    ("copernicus/GLORYS_NA_2012.nc", "thetao", 10.1012, 57.875, -11.292, 6.24, "2012-12-31"),
    ("copernicus/GLORYS_coarse_test_data.nc", "so", 35.1866, 53.042, -14.292, 6.05, None),
    ("copernicus/dataset_french_coast.nc", "uo", np.nan, 46.333, -4.583, 0.49, "2025-02-14"),
    ("copernicus/dt_med_allsat_*.nc", "adt", -0.0726, 35.0625, 19.0625, None, "2005-05-01"),
    ("era5/ndrt_*_new.nc", "t", 240.346, 51.5, -95, 500, None),
    ("era5/euroc_2023_*.nc", "z", 57542.24, 39.75, -8.5, 500, "2023-10-12T11"),
    ("era5/data_stream-oper_*.nc", "sst", 285.5898, -39.75, -74, None, "2000-04-15T12"),
    ("era5/era5_tl31_*.nc", "temperature", 249.6364, 52.607, 281.25, 500, None),
]


@pytest.mark.parametrize(
    ("pattern", "name", "value", "lat", "lon", "level", "time"), VALUES, ids=[row[0] for row in VALUES]
)
def test_the_listed_value_is_read(real_data, pattern, name, value, lat, lon, level, time):
    array = gco.open_dataset(real_data / "as_downloaded" / pattern)[name]
    assert array.dims == ("time", *(["level"] if level else []), "lat", "lon")
    array = array.sel(lat=lat, lon=lon, **({"level": level} if level else {}), method="nearest", tolerance=0.01)
    found = (array.sel(time=time) if time else array).values.item()
    assert found == pytest.approx(value, rel=3e-6, abs=6e-5, nan_ok=True)


def test_one_product_by_two_routes_agrees(real_data):
    folder = real_data / "as_downloaded" / "copernicus"
    python, form = (gco.open_dataset(folder / f"test_data_{route}.nc") for route in ("python", "webform"))
    np.testing.assert_allclose(
        python.uo.sel(lat=form.lat, lon=form.lon, level=form.level, method="nearest"), form.uo, atol=1e-6
    )
    further = {"path": folder / "test_data_python.nc", "rename": {"uo": "same"}, "variables": "same"}
    both = gco.open_dataset(folder / "test_data_webform.nc", sources=[further])
    np.testing.assert_allclose(both.same[:, :2], both.uo[:, :2], atol=1e-6)


def test_a_split_download_is_one_data_set(real_data):
    assert {"sst", "slhf"} <= set(gco.open_dataset(real_data / "as_downloaded/era5/data_stream-oper_*.nc"))


def test_axes_known_only_by_their_units(real_data):
    assert gco.open_dataset(real_data / "geography/etopo20.cdf").ROSE.dims == ("lat", "lon")
    levitus = gco.open_dataset(real_data / "geography/levitus_climatology.cdf")
    assert levitus.TEMP.dims == ("level", "lat", "lon") and 26 < levitus.TEMP.sel(level=0, lat=0.5, lon=180.5) < 30


def test_a_download_that_broke_off_is_refused(real_data, tmp_path):
    for name in ("geography/etopo20.cdf", "ersst/NOAA_NCDC_ERSST_v3b_SST-1960.nc"):
        whole = (real_data / name).read_bytes()
        (tmp_path / "cut.nc").write_bytes(whole[: len(whole) // 2])
        with pytest.raises(gco.UserError, match=r"cut\.nc"):
            gco.open_dataset(tmp_path / "cut.nc").load()
