"""What a release wrote, which every later one must open. These files are never made again.

`version1/run` is a run of `experiment.toml`, on the simulated values in `store`, that was stopped after two of its four
steps. `expected.json` holds what it forecast then and at its end, and a hash of each variable that went into the store.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphcast_ocean as gco
from graphcast_ocean.mesh.ugrid import load_mesh


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "version1")


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_forecasts_as_then(model, folder, trained_steps):
    found, then = model.forecast(folder / "store", "1993-01-15", 2), expected(folder)["forecasts"][str(trained_steps)]
    assert {name: list(own.dims) for name, own in found.variables.items()} == {
        n: own["dims"] for n, own in then.items()
    }
    for name, own in then.items():
        values = np.array(own["values"], found[name].dtype if found[name].dtype.kind == "M" else float)
        if values.dtype.kind == "M":
            np.testing.assert_array_equal(found[name], values)
        else:
            np.testing.assert_allclose(found[name], values, rtol=0, atol=1e-4)


def test_the_run_forecasts_and_resumes_as_it_did(folder):
    assert_forecasts_as_then(gco.load(folder / "run"), folder, 2)
    assert_forecasts_as_then(gco.train(folder / "experiment.toml", folder / "run"), folder, 4)


def test_the_prepared_store_holds_the_data(folder):
    found = {name: own.fillna(-1e9).values.astype("<f4") for name, own in gco.open_dataset(folder / "store").items()}
    assert {name: hashlib.sha256(own.tobytes()).hexdigest() for name, own in found.items()} == expected(folder)[
        "sha256"
    ]


def test_the_mesh_is_whole(folder):
    mesh = load_mesh(folder / "mesh.nc")
    assert (len(mesh), len(mesh.faces), len(mesh.long_edges), len(mesh.edges)) == (262, 463, 264, 1984)
    assert mesh.kind == "coastline" and np.allclose(mesh.sizes, 1500) and mesh.water.wet.sum() == 121


def test_a_run_outlives_a_change_of_defaults_that_it_did_not_use(folder):
    manifest = folder / "run" / "run.json"
    manifest.write_text(manifest.read_text().replace('"strength": 0.05', '"strength": 0.5'))
    assert_forecasts_as_then(gco.train(folder / "experiment.toml", folder / "run"), folder, 4)
