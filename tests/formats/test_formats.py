"""What a release wrote, which every later one must open. These files are never made again.

`version1/run` is a run of `experiment.toml` that was stopped after two of its four steps, and `forecasts.nc` holds
what it forecast then and at its end. The data is simulated.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.mesh.ugrid import load_mesh


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "version1")


def assert_forecasts_as_then(model, data, folder, trained_steps):
    expected = xr.load_dataset(folder / "forecasts.nc").sel(trained_steps=trained_steps, drop=True)
    xr.testing.assert_allclose(model.forecast(data, "1993-01-15", 2), expected, rtol=0, atol=1e-4)


def test_the_run_forecasts_and_resumes_as_it_did(folder):
    assert_forecasts_as_then(gco.load(folder / "run"), folder / "data.nc", folder, 2)
    assert_forecasts_as_then(gco.train(folder / "experiment.toml", folder / "run"), folder / "data.nc", folder, 4)


def test_the_prepared_store_holds_the_data(folder):
    data = xr.load_dataset(folder / "data.nc")
    for name, values in gco.open_dataset(folder / "store").items():
        np.testing.assert_array_equal(values, data[name].where(data.zos[0].notnull().values))
    assert_forecasts_as_then(gco.load(folder / "run"), folder / "store", folder, 2)


def test_the_mesh_is_whole(folder):
    mesh = load_mesh(folder / "mesh.nc")
    assert (len(mesh), len(mesh.faces), len(mesh.long_edges), len(mesh.edges)) == (262, 463, 264, 1984)
    assert mesh.kind == "coastline" and np.allclose(mesh.sizes, 1500) and mesh.water.wet.sum() == 121


def test_a_run_outlives_a_change_of_defaults_that_it_did_not_use(folder):
    manifest = folder / "run" / "run.json"
    manifest.write_text(manifest.read_text().replace('"strength": 0.05', '"strength": 0.5'))
    assert_forecasts_as_then(gco.train(folder / "experiment.toml", folder / "run"), folder / "data.nc", folder, 4)
