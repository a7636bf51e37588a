"""Forcing from a source of its own. The oracle is a plain forecast from data into which it was put by hand."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import graphcast_ocean as gco
from graphcast_ocean.cli.main import app
from tests.helpers import ocean_experiment

NAMES, DAY = ["10u", "2t"], pd.Timedelta(days=1)
ISSUED = pd.to_datetime(["1993-02-10", "1993-02-12", "1993-02-15"])
STARTS = ["1993-02-13", "1993-02-10"]


@pytest.fixture(scope="module")
def state(ocean):
    return ocean.drop_vars(NAMES)


@pytest.fixture(scope="module")
def forecasts(ocean):
    """Leads 0 to 4 days. No two forecasts agree about any day."""
    made = [
        ocean[NAMES].isel(time=slice(5 * number, 5 * number + 5)).rename(time="lead").drop_vars("lead")
        for number in range(len(ISSUED))
    ]
    return xr.concat(made, "init_time").assign_coords(init_time=ISSUED, lead=np.arange(5)).drop_encoding()


def by_hand(model, state, forecasts, start, issue, leads):
    times = pd.date_range(pd.Timestamp(start) + DAY, periods=len(leads))
    forcing = forecasts.isel(init_time=issue, lead=leads, drop=True).rename(lead="time").assign_coords(time=times)
    return model.forecast(xr.merge([state, forcing], join="outer"), start, len(leads))


@pytest.fixture(scope="module")
def expected(ocean_model, state, forecasts):
    # The 13th lies between two forecasts and takes the earlier; the 10th is the day of one.
    cases = [(STARTS[0], 1, [2, 3, 4]), (STARTS[1], 0, [1, 2, 3])]
    return xr.concat([by_hand(ocean_model, state, forecasts, *case) for case in cases], "init_time")


def as_weatherbench(f):
    return f.rename(init_time="time", lead="prediction_timedelta").assign_coords(
        prediction_timedelta=f.lead.values * DAY
    )


def quarter_days(f):
    hours = np.arange(0, 120, 6)
    return f.isel(lead=hours // 24).assign_coords(lead=("lead", hours, {"units": "hours"}))


LAYOUTS = {
    "plain numbers": (lambda f: f, {"lead_offset": 0}),
    "lead 0 is the day after": (lambda f: f.assign_coords(lead=f.lead - 1), {"lead_offset": 1}),
    "no lead coordinate": (lambda f: f.drop_vars("lead"), {"lead_offset": 0}),
    "OceanBench's names": (
        lambda f: f.rename(init_time="first_day_datetime", lead="lead_day_index"),
        {"lead_offset": 0},
    ),
    "WeatherBench's names": (as_weatherbench, {}),
    "valid times": (lambda f: f.assign_coords(valid_time=f.init_time + f.lead * DAY.to_numpy()), {}),
    "any order": (lambda f: f.isel(init_time=[2, 0, 1], lead=slice(None, None, -1)).transpose(), {"lead_offset": 0}),
    "other names": (
        lambda f: f.rename({"10u": "u10", "2t": "air"}).drop_attrs(),
        {"lead_offset": 0, "rename": {"air": "2t"}},
    ),
    "six-hourly leads": (quarter_days, {"aggregate": "mean"}),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_each_start_takes_the_latest_forecast_issued_by_then(ocean_model, ocean, forecasts, expected, tmp_path, case):
    laid_out, settings = LAYOUTS[case]
    laid_out(forecasts).to_netcdf(tmp_path / "forcing.nc")
    for path in (tmp_path / "forcing.nc", laid_out(forecasts)):
        # The data has the true forcing, which must not be used.
        xr.testing.assert_equal(ocean_model.forecast(ocean, STARTS, 3, forcing={"path": path, **settings}), expected)


def test_files_split_by_start_and_variable_are_joined(ocean_model, state, forecasts, expected, tmp_path):
    for name in NAMES:
        for number in range(3):
            forecasts[[name]].isel(init_time=number).to_netcdf(tmp_path / f"{name}_{number}.nc")
    xr.testing.assert_equal(ocean_model.forecast(state, STARTS, 3, forcing=tmp_path, lead_offset=0), expected)


def test_a_forecast_dated_by_our_first_day_is_known_at_the_start(ocean_model, state, forecasts):
    forcing = forecasts.rename(init_time="first_day_datetime", lead="lead_day_index")
    xr.testing.assert_equal(
        ocean_model.forecast(state, "1993-02-11", 3, forcing=forcing, lead_offset=0),
        by_hand(ocean_model, state, forecasts, "1993-02-11", 1, [0, 1, 2]),
    )


def test_the_last_lead_stands_in_and_every_date_is_printed(ocean_model, state, forecasts, messages):
    found = ocean_model.forecast(state, "1993-02-14", 3, forcing=forecasts, lead_offset=0, hold_last=1)
    xr.testing.assert_equal(found, by_hand(ocean_model, state, forecasts, "1993-02-14", 1, [3, 4, 4]))
    assert "forced by the forecast of 1993-02-12" in messages.text and "hold_last 1" in found.forcing
    assert "step 1 1993-02-15, step 2 1993-02-16, step 3 1993-02-16 (held)" in messages.text


def test_a_series_may_be_the_forcing(ocean_model, ocean, state):
    xr.testing.assert_equal(
        ocean_model.forecast(state, STARTS, 3, forcing=ocean[NAMES]), ocean_model.forecast(ocean, STARTS, 3)
    )


def test_a_prepared_store_may_be_the_forcing(ocean_model, ocean, ocean_store, state, tmp_path):
    gco.prepare(ocean_experiment(ocean_store), tmp_path / "store")
    xr.testing.assert_equal(
        ocean_model.forecast(state, STARTS, 3, forcing=tmp_path / "store"), ocean_model.forecast(ocean, STARTS, 3)
    )


def test_the_command_line_overrides_the_sources_file(ocean_model, state, forecasts, expected, tmp_path, monkeypatch):
    (folder := tmp_path / "settings").mkdir()
    (folder / "in.toml").write_text('[data]\npath = "state.nc"\n[forcing]\nrename = { air = "2t" }\nlead_offset = 1')
    state.to_netcdf(folder / "state.nc")
    forecasts.rename({"2t": "air"}).to_netcdf(tmp_path / "forcing.nc")
    monkeypatch.chdir(tmp_path)
    options = (
        f"--sources settings/in.toml --forcing forcing.nc --lead-offset 0 --steps 3 --out a.nc --start {STARTS[0]}"
    )
    CliRunner().invoke(app, ["forecast", str(ocean_model.folder), *options.split()], catch_exceptions=False)
    xr.testing.assert_equal(xr.load_dataset("a.nc"), expected.isel(init_time=[0]))


def test_forcing_that_stays_the_datas_is_announced(ocean_model, ocean, forecasts, messages):
    found = ocean_model.forecast(ocean, STARTS[1], 3, forcing=forecasts[["10u"]], lead_offset=0)
    assert 'The forcing has no "2t"' in messages.text
    xr.testing.assert_equal(
        found, by_hand(ocean_model, ocean.drop_vars("10u"), forecasts[["10u"]], STARTS[1], 0, [1, 2, 3])
    )


def spoilt(f):
    return f.assign({"10u": f["10u"].where(f.init_time != ISSUED[0])})


REFUSED = {
    "plain numbers, so they do not say when": (lambda f: f, {"lead_offset": None}),
    "No forecast in the forcing was issued by the start, 1993-02-10": (lambda f: f.isel(init_time=[1, 2]), {}),
    r'Step 3 from 1993-02-13 needs "10u" at 1993-02-16.*1993-02-12 to 1993-02-15': (
        lambda f: f.isel(lead=slice(4)),
        {},
    ),
    "Step 3 from 1993-02-13": (lambda f: f.isel(lead=slice(3)), {"hold_last": 1}),
    "Step 1 from 1993-02-10": (lambda f: f, {"lead_offset": 2}),
    "Step 2 from 1993-02-13": (lambda f: f.isel(lead=[0, 1, 2, 4]), {"hold_last": 5}),
    'no variable "2t". Nearest: "2tt"': (lambda f: f.rename({"2t": "2tt"}).drop_attrs(), {}),
    '"2t" at 1993-02-14 in the forcing has values of about': (
        lambda f: (f - 273).drop_attrs()[["2t"]].merge(f["10u"]),
        {},
    ),
    '"10u" at 1993-02-11 in the forcing has no value': (spoilt, {}),
    "6h apart, but the model steps by 1d": (quarter_days, {}),
    "two frames for 1993-02-12": (lambda f: f.isel(init_time=[0, 1, 1]), {}),
    "set `regrid`": (lambda f: f.isel(lon=slice(None, None, 2)), {}),
    "noleap calendar": (lambda f: f.convert_calendar("noleap", dim="init_time"), {}),
    "a total since its forecast began": (lambda f: f.assign({"2t": f["2t"].assign_attrs(GRIB_stepType="accum")}), {}),
    "but the forcing has none": (lambda f: f.isel(lead=0, drop=True).rename(init_time="time"), {}),
    "but none is given": (lambda f: None, {}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_forcing_is_refused_and_nothing_is_written(ocean_model, state, forecasts, tmp_path, message):
    change, settings = REFUSED[message]
    with pytest.raises(gco.UserError, match=message):
        ocean_model.forecast(
            state, STARTS, 3, out=tmp_path / "a.zarr", forcing=change(forecasts), **{"lead_offset": 0} | settings
        )
    assert not list(tmp_path.iterdir())


def test_a_store_of_forcing_is_never_overwritten(ocean_model, state, forecasts, tmp_path):
    forecasts.to_netcdf(path := tmp_path / "forcing.nc")
    with pytest.raises(gco.UserError, match="not overwritten"):
        ocean_model.forecast(state, STARTS, 3, out=path, overwrite=True, forcing=path, lead_offset=0)


def test_memory_does_not_grow_with_the_starts(ocean_model, state, forecasts, tmp_path):
    forcing = forecasts.isel(init_time=[0], lead=np.arange(50) % 5)
    forcing = forcing.assign_coords(init_time=state.time.values[:1], lead=np.arange(50))

    def peak(count):
        starts, out = state.time.values[1 : 1 + count], tmp_path / f"{count}.nc"
        tracemalloc.start()
        ocean_model.forecast(state, starts, 30, out=out, forcing=forcing, lead_offset=0).close()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)
    inputs_of_a_start = 4 * (2 * 5 + 30 * 2) * len(ocean_model.run.domain.points)
    assert peak(10) - peak(2) < 8 * inputs_of_a_start / 3
