import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from tests.helpers import REFERENCE, START, experiment

NAMES = ["10u", "2t"]


def assert_is_lead(state, forecast, lead):
    expected = forecast.isel(init_time=0).sel(lead=lead)
    assert state.time == expected.valid_time
    xr.testing.assert_equal(state.drop_vars("time"), expected.drop_vars(["init_time", "lead", "valid_time"]))


@pytest.fixture(scope="module")
def clean(ocean_model, ocean):
    return ocean_model.forecast(ocean, START, 3)


@pytest.fixture
def stepper(ocean_model, ocean):
    return ocean_model.stepper(ocean.drop_vars(NAMES).sel(time=slice(None, START)))


def test_it_begins_as_the_data(stepper, ocean):
    assert (stepper.time, stepper.next_time) == (pd.Timestamp(START), pd.Timestamp("1993-02-21"))
    assert stepper.forcing_names == ("10u", "2t")
    xr.testing.assert_equal(stepper.state, ocean[["thetao", "zos", "siconc"]].sel(time=START))


GIVEN = {
    "a series": lambda d, now: [d],
    "a stamped frame": lambda d, now: [now],
    "a frame with no time": lambda d, now: [now.drop_vars("time")],
    "arrays": lambda d, now: [{name: now[name].values for name in NAMES}],
    "turned and renamed": lambda d, now: [now.roll(lon=7, roll_coords=True).transpose().rename({"10u": "u10"})],
    "the first that has it": lambda d, now: [now["2t"], d.assign({"2t": d["2t"] + 5})],
}


@pytest.mark.parametrize("case", GIVEN)
def test_stepping_gives_the_forecast(stepper, ocean, clean, case):
    for lead in (1, 2, 3):
        assert_is_lead(stepper.step(*GIVEN[case](ocean, ocean[NAMES].sel(time=stepper.next_time))), clean, lead)


def test_forcing_is_brought_to_the_models_grid_and_step(stepper, ocean, clean):
    now = ocean[NAMES].sel(time=[stepper.next_time])
    finer = now.reindex(lat=np.arange(-90.0, 91, 4), lon=np.arange(-4.0, 356, 4), method="nearest")
    quarters = xr.concat(
        [
            (finer + change).assign_coords(time=now.time + np.timedelta64(6 * n, "h"))
            for n, change in enumerate([-3, 1, 2, 0])
        ],
        "time",
    )
    state = stepper.step(quarters, regrid="conservative", aggregate="mean")
    np.testing.assert_allclose(state.thetao, clean.thetao[0, 0], atol=1e-5)


REFUSED = {
    r"needs the forcing \['10u', '2t'\] for 1993-02-21": lambda d: [],
    'no variable "2t". Nearest: "2T"': lambda d: [{"10u": 0, "2T": 280}],
    'needs "10u" at that time, but it is stamped 1993-02-20': lambda d: [d.sel(time=START)],
    r"has the shape \(30, 16\), but the state has": lambda d: [{"10u": np.zeros((30, 16)), "2t": 280}],
    '"2t" at 1993-02-21 .* has values of about 7': lambda d: [{"10u": 0, "2t": 7}],
    '"10u" at 1993-02-21 .* has no value': lambda d: [{"10u": np.nan, "2t": 280}],
    '"2t" is in degC': lambda d: [d.assign({"2t": d["2t"].assign_attrs(units="degC")})],
    "set `regrid`": lambda d: [d.isel(lon=slice(None, None, 2))],
    "not a str": lambda d: ["forcing.nc"],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refused_step_changes_nothing(stepper, ocean, clean, message):
    with pytest.raises(gco.UserError, match=message):
        stepper.step(*REFUSED[message](ocean))
    assert_is_lead(stepper.step(ocean), clean, 1)


def test_a_model_whose_forcing_is_all_computed_needs_none(deepmind_model):
    data, start = REFERENCE / "example_batch.nc", "2022-01-01T06"
    stepper, forecast = deepmind_model.stepper(data, start), deepmind_model.forecast(data, start, 2)
    for lead in (1, 2):
        assert_is_lead(stepper.step(), forecast, lead)


def test_two_models_drive_each_other(ocean_model, ocean, tmp_path):
    """Replaying what each was sent, as ordinary data, gives each model's part of the coupled run."""
    ocean.to_netcdf(tmp_path / "data.nc")
    task = {"forcing": ["zos"], "output": ["10v"]}
    air_model = gco.train(experiment(tmp_path / "data.nc", NAMES, task=task, training={"steps": 2}), tmp_path / "air")
    initial = ocean.sel(time=slice(None, START))
    sea, air = ocean_model.stepper(initial), air_model.stepper(initial)
    assert list(air.state) == NAMES
    seas, airs = [sea.state], []
    for _ in range(3):
        airs.append(air.step(sea.state.drop_vars("time")))
        seas.append(sea.step(air.state))
    sent_down = xr.concat(airs, "time")
    sent_up = xr.concat(seas[:-1], "time").assign_coords(time=sent_down.time)
    assert_is_lead(seas[-1], ocean_model.forecast(initial, START, 3, forcing=sent_down), 3)
    assert_is_lead(airs[-1], air_model.forecast(initial, START, 3, forcing=sent_up), 3)
    # One way only, through a file: the air's forecast is the sea's forcing.
    ahead = air_model.forecast(ocean, START, 3, out=tmp_path / "air.zarr")
    as_series = ahead.isel(init_time=0, drop=True).rename(valid_time="time").swap_dims(lead="time").drop_vars("lead")
    xr.testing.assert_equal(
        ocean_model.forecast(initial, START, 3, forcing=tmp_path / "air.zarr"),
        ocean_model.forecast(initial, START, 3, forcing=as_series),
    )
    assert np.abs(airs[-1]["2t"].values - ahead["2t"].values[0, -1]).max() > 0
