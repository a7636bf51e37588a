"""The shipped OceanBench experiment and inputs, scaled down, against a server on this machine."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import graphcast_ocean as gco
from graphcast_ocean.cli.main import app
from tests import archives
from tests.helpers import ROOT, experiment
from tests.model.exports import analytic_ocean
from tests.servers import http_server

TUESDAYS = pd.to_datetime(["2024-01-02", "2024-01-09"])
SMALL = ["training.steps=2", "training.batch=1", "training.validation_samples=1", "network.width=8", "network.layers=1"]
SPLIT = 'split={train=["1993-01-01", "1993-01-08"], validation=["1993-01-09", "1993-01-12"]}'


def local_inputs(folder, address):
    text = (ROOT / "experiments" / "oceanbench" / "inputs.toml").read_text()
    text, count = re.subn(r"https://\S+/(GLO12|IFS)/", f"{address}/", text)
    assert count == 2 and "https" not in text
    (folder / "inputs.toml").write_text(text.replace("20241225", "20240110").replace("20241224", "20240109"))
    return folder / "inputs.toml"


def test_a_submission_from_glo12_and_ifs_is_the_forecast_from_the_data_behind_them(tmp_path, messages):
    archives.arco_ocean(tmp_path / "arco.zarr", days=13)
    settings = [*SMALL, SPLIT, "mesh={refinement=1}", f"data.path={tmp_path / 'arco.zarr'}"]
    model = gco.train(ROOT / "experiments" / "oceanbench.toml", tmp_path / "run", settings)
    data = gco.open_dataset(tmp_path / "arco.zarr").load()
    weeks = [data.isel(time=slice(first, first + 11)) for first in (0, 2)]
    for week, tuesday in zip(weeks, TUESDAYS, strict=True):
        archives.glo12(tmp_path, week.isel(time=[0, 1]), tuesday + pd.Timedelta(days=1))
        archives.ifs(tmp_path, week.isel(time=slice(1, None)), tuesday)
    with http_server(tmp_path) as (address, statuses):
        arguments = ["forecast", model.folder, "--sources", local_inputs(tmp_path, address), "--format", "oceanbench"]
        arguments += ["--start", "2024-01-02", "--start", "2024-01-09", "--out", tmp_path / "submission.zarr"]
        assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    assert "step 1 2024-01-10, " in messages.text and "step 9 2024-01-18, step 10 2024-01-18 (held)" in messages.text
    assert "knows the future" not in messages.text
    chunks = [path for path, _ in statuses if re.search(r"/\d+\.\d+\.\d+(\.\d+)?$", path)]
    # For each start: two days of 41 maps, and 8 maps for each of nine leads. Nothing is read twice to check it.
    assert len(chunks) == 2 * (2 * 41 + 9 * 8)
    found = xr.open_zarr(tmp_path / "submission.zarr")
    assert found.thetao.shape == (2, 10, 14, 170, 360)
    # Tuesday is the week's second frame, and its last forcing serves twice.
    week = weeks[1].isel(time=[*range(11), 10]).assign_coords(time=pd.date_range("2024-01-08", periods=12))
    expected = model.forecast(week, "2024-01-09", format="oceanbench")
    # Regridding rounds the inputs, and in the deep sea the last place of a value is a few per cent of a day's change.
    for name, field in expected.items():
        tolerance = 5e-4 if name == "thetao" else 6e-5
        xr.testing.assert_allclose(found[name].isel(first_day_datetime=[1]), field, rtol=1e-5, atol=tolerance)
    late = model.forecast(week.assign({"10u": week["10u"].roll(time=1)}), "2024-01-09", format="oceanbench")
    assert abs(late.uo - expected.uo).max() > 3e-4, "one forcing of the wrong day would show"
    assert "knows the future" in messages.text


def test_by_default_a_submission_is_ten_days_from_each_wednesday_of_2024(tmp_path):
    analytic_ocean(np.arange(40.5, 44), np.arange(0.5, 4), False, 366, (0.494, 600)).to_netcdf(
        path := tmp_path / "a.nc"
    )
    model = gco.train(experiment(path, ["thetao", "so", "uo", "vo", "zos"], training={"steps": 0}), tmp_path / "run")
    found = model.forecast(path, format="oceanbench")
    np.testing.assert_array_equal(found.first_day_datetime, pd.date_range("2024", "2024-12-31", freq="W-WED"))
    assert list(found.lead_day_index) == list(range(10))
    native = model.forecast(path, found.first_day_datetime.values - np.timedelta64(1, "D"), 10)
    np.testing.assert_array_equal(found.zos, native.zos)


def test_the_command_needs_steps_unless_the_format_has_its_own():
    with pytest.raises(gco.UserError, match="--steps"):
        CliRunner().invoke(app, ["forecast", "run", "--data", "a.nc", "--out", "b.nc"], catch_exceptions=False)
