"""A limit on the size of files stands in for a full disk: the system refuses a write part of the way through."""

import shutil
import subprocess
import sys

import pytest

import graphcast_ocean as gco
from graphcast_ocean.files import written_whole
from tests.helpers import START, assert_same_weights, ocean_experiment

MAIN = "from graphcast_ocean.cli.main import main; main()"


def refused(limit, *arguments):
    limited = f"from resource import *; setrlimit(RLIMIT_FSIZE, ({limit}, {limit})); {MAIN}"
    result = subprocess.run([sys.executable, "-c", limited, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    return result.stderr[result.stderr.rindex("Error: Cannot write") :]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "limit"), [("forecast.nc", 30_000), ("forecast.zarr", 500)])
def test_an_earlier_forecast_is_kept(ocean_model, ocean_store, tmp_path, name, limit):
    ocean_model.forecast(ocean_store, START, 1, out=tmp_path / name).close()
    before, options = contents(tmp_path), ("--start", START, "--steps", 9, "--out", tmp_path / name, "--overwrite")
    assert "disk is full" in refused(limit, "forecast", ocean_model.folder, "--data", ocean_store, *options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["mesh.nc", "mesh.msh", "mesh.gpkg"])
def test_an_earlier_mesh_is_kept(tmp_path, name):
    (tmp_path / "recipe.toml").write_text("refinement = 4")
    gco.make_mesh({"refinement": 1}, tmp_path / name)
    before = contents(tmp_path)
    assert "disk is full" in refused(30_000, "mesh", tmp_path / "recipe.toml", "--out", tmp_path / name)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_training_resumes_from_the_checkpoint_before(ocean_store, tmp_path):
    (file := tmp_path / "experiment.toml").write_text(ocean_experiment(ocean_store).to_toml())
    whole = gco.train(file, tmp_path / "whole").folder
    run = shutil.copytree(whole, tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "6")
    assert str(run) in refused(4000, "train", file, "--out", run)
    assert_same_weights(gco.load(run).folder, whole)
    assert_same_weights(gco.train(file, run).folder, whole)
    assert (run / "checkpoints" / "6").is_dir()


def test_a_folder_comes_back_if_its_successor_cannot_take_its_place(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "file").write_text("kept")
    with pytest.raises(OSError), written_whole(tmp_path / "old"):
        pass
    assert contents(tmp_path) == {tmp_path / "old" / "file": b"kept"}


def test_a_url_is_not_taken_for_a_folder(ocean_model, ocean):
    with pytest.raises(gco.UserError, match="is a URL"):
        ocean_model.forecast(ocean, START, 1, out="gs://bucket/forecast.zarr")


def test_a_checkpoint_is_not_begun_on_a_disk_that_has_no_room(ocean_store, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(gco.UserError, match=r"checkpoint of step 2 .* the disk is full"):
        gco.train(ocean_experiment(ocean_store), tmp_path)
    assert not list((tmp_path / "checkpoints").iterdir())
