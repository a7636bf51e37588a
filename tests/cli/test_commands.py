import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.workflows.inspection import describe
from tests.helpers import REFERENCE, START, command, ocean_experiment


def succeeds(*arguments, cwd=None):
    result = command(*arguments, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_help_and_the_data_package_load_no_jax():
    code = "import sys, graphcast_ocean.cli.main; assert 'xarray' not in sys.modules\n"
    code += "import graphcast_ocean.data.samples, graphcast_ocean.training.experiment; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert "import-deepmind" in succeeds("--help")


def test_the_demo_writes_a_report_that_says_it_is_simulated(tmp_path):
    succeeds("demo", "--steps", 20, cwd=tmp_path)
    assert "The data is simulated" in (tmp_path / "demo" / "report.html").read_text()
    assert xr.open_zarr(tmp_path / "demo" / "forecast.zarr").sizes["lead"] == 5
    assert "20 of 20 steps" in succeeds("inspect", tmp_path / "demo" / "run")


def test_import_forecast_and_evaluate(tmp_path):
    batch = REFERENCE / "example_batch.nc"
    succeeds("import-deepmind", REFERENCE / "params.npz", "--stats", REFERENCE, "--out", "run", cwd=tmp_path)
    succeeds(
        "forecast", "run", "--data", batch, "--start", "2022-01-01T06", "--steps", 3, "--out", "f.nc", cwd=tmp_path
    )
    both = ("f.nc", "run", "--name", "file", "--name", "live", "--region", "arctic", "--period", "2022/2022")
    succeeds("evaluate", *both, "--data", batch, "--out", "report", cwd=tmp_path)
    expected = xr.load_dataset(REFERENCE / "expected_predictions.nc").temperature
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "f.nc").temperature, expected, atol=1e-3)
    scores = pd.read_csv(tmp_path / "report" / "scores.csv")
    assert set(scores.system) == {"file", "live", "persistence"} and "arctic" in set(scores.region)
    np.testing.assert_allclose(scores.query("metric == 'skill_vs_file'").value, 0, atol=1e-5)


def test_a_forecast_from_several_sources(ocean_model, ocean, tmp_path):
    ocean[["thetao", "zos", "siconc"]].sel(time=slice(None, START)).rename(lat="latitude").to_netcdf(
        tmp_path / "state.nc"
    )
    xr.Dataset({"u": ocean["10u"], "t": ocean["2t"].copy(data=ocean["2t"] - 273.15)}).to_netcdf(tmp_path / "air.nc")
    text = '[data]\npath = "state.nc"\n[[data.sources]]\npath = "air.nc"\n'
    text += 'rename = {u = "10u", t = "2t"}\noffset = {2t = 273.15}\n'
    (tmp_path / "sources.toml").write_text(text)
    succeeds(
        "forecast",
        ocean_model.folder,
        "--sources",
        tmp_path / "sources.toml",
        "--steps",
        3,
        "--out",
        tmp_path / "f.zarr",
    )
    xr.testing.assert_allclose(
        xr.load_dataset(tmp_path / "f.zarr").rename(latitude="lat"), ocean_model.forecast(ocean, START, 3), atol=1e-4
    )


def test_inspect_prints_an_experiment_that_prepares(ocean_store, tmp_path):
    (tmp_path / "e.toml").write_text(succeeds("inspect", ocean_store, "--experiment"))
    task = gco.Experiment.read(tmp_path / "e.toml").task
    assert (set(task.state), task.static) == ({"thetao", "so", "uo", "vo", "zos", "siconc"}, ("deptho",))
    succeeds("prepare", tmp_path / "e.toml", "--out", tmp_path / "store", "--set", "task.forcing=10u")
    assert set(gco.open_dataset(tmp_path / "store")) == {*task.state, "10u", "deptho"}


def test_inspect_says_what_it_understood(real_data, ocean_model):
    text = describe(ocean_experiment(real_data / "as_downloaded/era5/euroc_2023_all_windows.nc").data)
    assert all(
        fact in text for fact in ('lat is "latitude"', "37 of pressure", "Step        1h", "Gaps        3: ", "m s**-1")
    )
    assert f"Nodes       {len(ocean_model.run.mesh)}" in describe(ocean_experiment(ocean_model.folder / "mesh.nc").data)


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", "absent.toml", "--out", "run"),
        ("train", REFERENCE / "params.npz", "--out", "run"),
        ("forecast", ".", "--data", "a.nc", "--steps", 1, "--out", "f.nc"),
        ("inspect", REFERENCE / "expected_loss.json"),
        ("evaluate", "a.nc", "b.nc", "--name", "one", "--out", "report"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_mistake_gives_a_short_message_and_status_2(tmp_path, arguments):
    result = command(*arguments, cwd=tmp_path)
    assert result.returncode == 2 and result.stderr.startswith("Error: ") and len(result.stderr.splitlines()) <= 3
    assert not list(tmp_path.iterdir())
