import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.data.timeline import Clock, Step, Timeline
from graphcast_ocean.training.problem import define_problem
from tests.helpers import experiment, problem_of, read_maps, series

PACKED = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 3.0, "_FillValue": -32767}
CHUNKS = {"chunks": (2, 3, 4)}
WRITERS = {
    "packed NetCDF 3": lambda d, p: d.to_netcdf(p, format="NETCDF3_64BIT", encoding={"sst": PACKED}),
    "another fill value": lambda d, p: d.to_netcdf(p, encoding={"sst": {"_FillValue": 1e20}}),
    "packed Zarr 2": lambda d, p: d.to_zarr(p, zarr_format=2, encoding={"sst": PACKED}),
    "Zarr 3": lambda d, p: d.to_zarr(p, zarr_format=3, consolidated=False),
    "sharded Zarr": lambda d, p: d.to_zarr(
        p, zarr_format=3, consolidated=False, encoding={"sst": CHUNKS | {"shards": (4, 3, 4)}}
    ),
    "time reversed, axes transposed": lambda d, p: (
        d.isel(time=slice(None, None, -1)).transpose("lon", "time", "lat").to_netcdf(p)
    ),
    "a file a day": lambda d, p: [p.mkdir(), *(d.isel(time=t).to_netcdf(p / f"{9 - t}.nc") for t in range(6))],
    "final and preliminary ERA5": lambda d, p: xr.concat(
        [d.where(d.time < d.time[3]), d.where(d.time >= d.time[3])], "expver"
    ).to_netcdf(p),
}


@pytest.mark.parametrize("form", WRITERS)
def test_every_encoding_gives_the_same_values(tmp_path, form):
    data = np.round(series(6) * 4) / 4
    data.sst[:, 0, 1] = np.nan
    WRITERS[form](data, tmp_path / "data")
    opened = gco.open_dataset(tmp_path / "data")
    xr.testing.assert_equal(opened, data)
    xr.testing.assert_equal(opened.sst[[4, 0, 4], ::-1, 2], data.sst[[4, 0, 4], ::-1, 2])


def test_downloads_split_by_variable_time_and_level_are_merged(ocean, tmp_path):
    data = ocean[["thetao", "zos", "deptho"]].isel(time=slice(6)).swap_dims(level="depth").drop_vars("level")
    data[["zos", "deptho"]].to_netcdf(tmp_path / "a.nc")
    data[["thetao", "deptho"]].isel(time=slice(3)).to_netcdf(tmp_path / "b.nc")
    data[["thetao"]].isel(time=slice(3, 6), depth=[2], lat=slice(None, None, -1)).to_netcdf(tmp_path / "c.nc")
    data[["thetao"]].isel(time=slice(3, 6), depth=[1, 0]).roll(lon=7, roll_coords=True).to_netcdf(tmp_path / "d.nc")
    for source in (tmp_path / "*.nc", sorted(tmp_path.iterdir())):
        xr.testing.assert_equal(gco.open_dataset(source), data.rename(depth="level"))


def test_duplicates_are_refused_by_date(tmp_path):
    series(5).to_netcdf(tmp_path / "a.nc")
    series(pd.date_range("2000-01-04T12", periods=5)).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(gco.UserError, match=r"two frames for 2000-01-04, in a\.nc and b\.nc"):
        gco.open_dataset(tmp_path)
    with pytest.raises(gco.UserError, match="two frames for 2000-01-02"):
        gco.open_dataset(series(4).isel(time=[0, 1, 1, 2]))


def test_files_that_disagree_are_refused(tmp_path):
    series(5, units="K").to_netcdf(tmp_path / "a.nc")
    series(pd.date_range("2001", periods=5), units="degC").to_netcdf(tmp_path / "b.nc")
    with pytest.raises(gco.UserError, match=r"K in a\.nc, but in degC in b\.nc"):
        gco.open_dataset(tmp_path)
    series(5, "other", lat=(-9.0, 1, 11)).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(gco.UserError, match=r"(?s)latitude -10 to 10.*latitude -9 to 11.*regrid"):
        gco.open_dataset(tmp_path)
    series(pd.date_range("2000", periods=5, freq="h"), "other").to_netcdf(tmp_path / "b.nc")
    with pytest.raises(gco.UserError, match=r"(?s)1d apart.*1h apart.*aggregate"):
        gco.open_dataset(tmp_path)


def test_time_that_does_not_decode_names_the_setting(tmp_path):
    series(3).assign_coords(time=("time", [0, 1, 2], {"units": "day"})).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(gco.UserError, match=r"(?s)\"time\".*'units': 'day'.*time_units"):
        gco.open_dataset(tmp_path)
    assert gco.open_dataset(tmp_path, time_units="days since 1950-01-01").time[2] == np.datetime64("1950-01-03")


def test_a_source_renames_scales_and_offsets(tmp_path):
    (data := series(3, units="degC")).to_netcdf(tmp_path / "a.nc")
    opened = gco.open_dataset(tmp_path, rename={"sst": "t"}, scale={"t": 2}, offset={"t": 273.15}, units={"t": "K"})
    np.testing.assert_allclose(opened.t, 2 * data.sst + 273.15, rtol=1e-6)
    assert opened.t.units == "K"
    with pytest.raises(gco.UserError, match=r'scale: .* no "ss". Nearest: "sst"'):
        gco.open_dataset(tmp_path, scale={"ss": 2})


def test_a_region_may_cross_the_date_line_or_greenwich(ocean_store):
    assert list(gco.open_dataset(ocean_store, region={"lat": [0, 30], "lon": [165, -165]}).lon) == [168, 180, 192]
    assert list(gco.open_dataset(ocean_store, region={"lat": [0, 30], "lon": [-15, 15]}).lon) == [0, 12, 348]


@pytest.mark.parametrize("damage", ["absent", "corrupt"])
@pytest.mark.parametrize("encoding", [{}, PACKED | {"_FillValue": None}], ids=["fill is NaN", "fill is a value"])
@pytest.mark.filterwarnings("ignore:saving variable")
def test_a_lost_chunk_is_named_by_variable_and_time(tmp_path, damage, encoding):
    series(40).to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding={"sst": encoding | {"chunks": (1, 3, 4)}})
    chunk = tmp_path / "a.zarr" / "sst" / "2.0.0"
    chunk.unlink() if damage == "absent" else chunk.write_bytes(chunk.read_bytes()[:9])
    record = define_problem(experiment(tmp_path / "a.zarr", ["sst"])).record
    with pytest.raises(gco.UserError, match=r'"sst" .*at 2000-01-03[ :]'):
        read_maps(record, "sst", record.clock.ticks)


def test_no_window_spans_a_gap(tmp_path):
    problem = problem_of(
        series(40).drop_isel(time=[10, 11]), tmp_path, ["sst"], split={"train": ["2000-01", "2000-01"]}
    )
    starts, skipped = problem.starts("train", 2)
    assert list(starts - problem.ticks("train")[0]) == [*range(1, 8), *range(13, 29)] and skipped == 5


@pytest.mark.parametrize(
    ("calendar", "after"), [("standard", "2000-02-29"), ("noleap", "2000-03-01"), ("360_day", "2000-02-29")]
)
def test_the_day_after_28_february(calendar, after):
    clock = Clock(Timeline.of(xr.date_range("2000-02-26T12", periods=3, calendar=calendar).values), Step.parse("1d"))
    assert clock.label(clock.ticks[-1] + clock.stride) == f"{after}T12:00"
    assert clock.years(clock.ticks[-1:]) % 1 == pytest.approx(58.5 / 365, abs=0.003)


@pytest.mark.parametrize(
    ("written", "form"), [("{20000101..20000107..3}", "%Y%m%d"), ("{2000-01-01..2000-01-07..3}", "%F")]
)
def test_a_range_of_dates_in_a_path_stands_for_each(tmp_path, written, form):
    data = series(12)
    for first in range(0, 12, 3):
        part = data.isel(time=slice(first, first + 3))
        part.to_netcdf(tmp_path / f"{part.indexes['time'][0]:{form}}.nc")
    xr.testing.assert_equal(gco.open_dataset(tmp_path / f"{written}.nc"), data.isel(time=slice(9)))
    for wrong, message in [
        ("{20000107..20000101}", "not a range"),
        ("{20000101..20000230}", "not a range"),
        ("{20000102..20000103}", "No file matches .*20000102"),
    ]:
        with pytest.raises(gco.UserError, match=message):
            gco.open_dataset(tmp_path / f"{wrong}.nc")


def test_a_store_of_groups_is_merged_and_may_drop_repeated_times(tmp_path):
    data = xr.merge([series(4), series(4, "ssh", seed=1)])
    again = xr.concat([data.ssh, data.ssh[-1:] + 1], "time").to_dataset()
    for name, part in {"sst": data[["sst"]], "ssh": again}.items():
        part.to_zarr(tmp_path / "a.zarr", group=name, zarr_format=2, encoding={name: {"_FillValue": None}})
    with pytest.raises(gco.UserError, match="two frames for 2000-01-04"):
        gco.open_dataset(tmp_path / "a.zarr")
    xr.testing.assert_equal(gco.open_dataset(tmp_path / "a.zarr", drop_duplicates=True), data)
    (tmp_path / "a.zarr/sst/sst/0.0.0").unlink()
    with pytest.raises(gco.UserError, match=r"chunk sst/sst/0.0.0 is absent"):
        gco.open_dataset(tmp_path / "a.zarr", drop_duplicates=True).load()


def test_units_may_be_a_number(tmp_path):
    for day in range(2):
        series(2, units=1).isel(time=[day]).to_netcdf(tmp_path / f"{day}.nc")
    assert gco.open_dataset(tmp_path).sizes["time"] == 2


def test_sea_ice_does_not_take_its_coast_from_waves(tmp_path):
    data = series(2, "siconc")
    data.assign(swh=data.siconc.where(data.lat < 0)).to_netcdf(tmp_path / "a.nc")
    assert gco.open_dataset(tmp_path).siconc.notnull().all()


@pytest.mark.parametrize(
    ("settings", "message"), [({"path": "s3://bucket/*.nc"}, "cannot hold"), ({"step": "2d"}, "task.step")]
)
def test_settings_that_cannot_work_are_refused_before_any_read(settings, message):
    with pytest.raises(gco.UserError, match=message):
        gco.open_dataset({"path": "absent.nc"} | settings)
