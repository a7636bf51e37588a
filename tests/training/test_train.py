import json
import math
import shutil
import signal
import subprocess
import time
import tomllib

import numpy as np
import pytest
import xarray as xr
from filelock import FileLock

import graphcast_ocean as gco
from graphcast_ocean.model.inputs import find_starts
from graphcast_ocean.model.run import load_weights
from graphcast_ocean.training.metrics import read_metrics
from graphcast_ocean.training.schedule import Schedule
from graphcast_ocean.training.settings import Stage
from tests.helpers import COMMAND, START, assert_same_weights, ocean_experiment
from tests.jobs import layout_of, mean_loss, objective_of


def test_the_run_folder_records_every_default(ocean_model):
    written = tomllib.loads((ocean_model.folder / "experiment.toml").read_text())
    assert written["split"] == {
        "train": ["1993-01-01", "1993-02-17"],
        "validation": ["1993-02-18", "1993-02-23"],
        "test": ["1993-02-24", "1993-03-01"],
    }
    assert (written["task"]["step"], written["task"]["normalisation"]) == ("1d", "level")
    assert written["compute"]["precision"] == "float32" and written["compute"]["chunk_edges"] > 0
    assert [line["step"] for line in read_metrics(ocean_model.folder)] == [1, 2, 3, 4, 5, 6]
    assert list((ocean_model.folder / "tensorboard").glob("events.*"))


def test_land_values_and_the_test_period_change_nothing(ocean_model, ocean, tmp_path):
    changed = ocean.fillna(-1e30)
    changed["10u"] = changed["10u"].where(ocean.glorys_mask[0], 1e6)
    changed["zos"] = changed.zos.where(changed.time < np.datetime64("1993-02-24"), 50)
    changed.to_netcdf(tmp_path / "data.nc")
    gco.train(ocean_experiment(tmp_path / "data.nc"), tmp_path / "run")
    assert_same_weights(tmp_path / "run", ocean_model.folder)


def test_the_loss_is_the_weighted_error_of_the_forecast(ocean_model, ocean):
    """On ARCO-OCEAN's layout, where `level` is 0 at the surface. The oracle is plain xarray."""
    model, sampler = ocean_model, ocean_model.sampler(ocean)
    run, train = model.run, ocean.sel(time=slice(None, "1993-02-17"))
    objective = objective_of(run, run.domain, layout_of())
    batch = sampler.batch(find_starts(sampler.record, START), 2)
    area = xr.DataArray(run.domain.points.grid.cell_area(), dims=("lat", "lon"))
    forecast, expected = model.forecast(ocean, START, 2), 0
    for name in forecast:
        scale = (train[name].diff("time") ** 2).weighted(area).mean(["time", "lat", "lon"])
        error = (forecast[name] - ocean[name].sel(time=forecast.valid_time)) ** 2
        expected += float((error.weighted(area).mean(["lat", "lon"]) / scale).mean())
    assert mean_loss(run, model.weights, objective, batch) == pytest.approx(expected, rel=1e-4)
    batch.targets[:, :, 0] += 100
    assert mean_loss(run, model.weights, objective, batch) > 100 * expected


def test_every_parameter_moves(ocean_model):
    initial = ocean_model.architecture.initial_weights(0)
    assert all(np.all(np.abs(weight - initial[name]) > 0) for name, weight in ocean_model.weights.items())


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(ocean_store, tmp_path):
    stages = [{"rollout": 1, "steps": 24}, {"rollout": 2, "steps": 16}]
    settings = ocean_experiment(
        ocean_store, training={"steps": 40, "stages": stages, "validate_every": 8, "checkpoint_minutes": 0}
    )
    (tmp_path / "experiment.toml").write_text(settings.to_toml())
    gco.train(settings, tmp_path / "whole")
    run, checkpoints = tmp_path / "killed", tmp_path / "killed" / "checkpoints"

    def saving_after(step):
        return lambda: any(int(path.name.split(".")[0]) > step for path in checkpoints.glob("*tmp*"))

    for moment in ((run / "statistics.npz").exists, saving_after(4), saving_after(26)):
        process = subprocess.Popen([*COMMAND, "train", tmp_path / "experiment.toml", "--out", run])
        while process.poll() is None and not moment():
            time.sleep(0.001)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    gco.train(tmp_path / "experiment.toml", run)
    assert_same_weights(run, tmp_path / "whole")
    whole, killed = (
        [(m["step"], m["loss"], m.get("validation_loss")) for m in read_metrics(f)] for f in (tmp_path / "whole", run)
    )
    assert killed == whole
    best = min((line for line in whole if line[2]), key=lambda line: line[2])[0]
    assert {path.name for path in checkpoints.iterdir()} == {str(best), "40"}


@pytest.fixture
def finished(ocean_model, tmp_path):
    return shutil.copytree(ocean_model.folder, tmp_path / "run")


@pytest.mark.parametrize(
    "change",
    [
        "training.seed=1",
        "training.batch=3",
        "training.steps=7",
        "network.width=16",
        "task.history=3",
        "compute.precision=bfloat16",
    ],
)
def test_a_change_that_would_alter_the_run_is_refused_by_name(finished, ocean_store, change):
    with pytest.raises(gco.UserError, match=change.split("=")[0]):
        gco.train(ocean_experiment(ocean_store), finished, [change])


def test_a_run_resumes_on_moved_or_longer_data_but_not_on_other_data(finished, ocean_model, ocean, tmp_path):
    xr.concat(
        [ocean, ocean.assign_coords(time=ocean.time + np.timedelta64(60, "D"))], "time", data_vars="minimal"
    ).to_netcdf(tmp_path / "longer.nc")
    gco.train(ocean_experiment(tmp_path / "longer.nc"), finished, ["loader.threads=2"])
    assert_same_weights(finished, ocean_model.folder)
    ocean.assign(zos=ocean.zos * 2).to_netcdf(tmp_path / "other.nc")
    with pytest.raises(gco.UserError, match="is not the data"):
        gco.train(ocean_experiment(tmp_path / "other.nc"), finished)


def test_a_half_deleted_checkpoint_does_not_stop_a_resume(finished, ocean_model, ocean_store):
    old = shutil.copytree(finished / "checkpoints" / "6", finished / "checkpoints" / "1")
    for part in sorted(old.iterdir())[:-1]:
        shutil.rmtree(part) if part.is_dir() else part.unlink()
    gco.train(ocean_experiment(ocean_store), finished)
    assert_same_weights(finished, ocean_model.folder)


def test_other_folders_are_left_alone(finished, ocean_store, deepmind_model, tmp_path):
    with pytest.raises(gco.UserError, match="not a run folder"):
        gco.train(ocean_experiment(ocean_store), tmp_path)
    with pytest.raises(gco.UserError, match="imported run"):
        gco.train(ocean_experiment(ocean_store), deepmind_model.folder)
    with FileLock(finished / ".graphcast-ocean.lock"), pytest.raises(gco.UserError, match="Another process"):
        gco.train(ocean_experiment(ocean_store), finished)
    with pytest.raises(gco.UserError, match="No file matches"):
        gco.train(ocean_experiment(tmp_path / "absent.nc"), tmp_path / "new")
    assert list(tmp_path.iterdir()) == [finished]


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(ocean_store, ocean, tmp_path):
    stages = [{"rollout": 1, "steps": 2}, {"rollout": 1, "steps": 4, "learning_rate": 1e30}]
    with pytest.raises(gco.UserError, match=r"not finite at step [34]. The checkpoint of step 2 is kept"):
        gco.train(ocean_experiment(ocean_store, training={"stages": stages}), tmp_path / "run")
    assert [path.name for path in (tmp_path / "run" / "checkpoints").iterdir()] == ["2"]
    assert np.isfinite(gco.load(tmp_path / "run").forecast(ocean, START, 3).zos.max())


def test_the_best_weights_outlive_worse_ones(ocean_store, tmp_path):
    good = {"rollout": 1, "steps": 2}
    gco.train(ocean_experiment(ocean_store, training={"steps": 2, "stages": [good]}), tmp_path / "short")
    gco.train(
        ocean_experiment(ocean_store, training={"stages": [good, {"rollout": 1, "steps": 4, "learning_rate": 3.0}]}),
        tmp_path / "long",
    )
    assert_same_weights(tmp_path / "long", tmp_path / "short")
    assert {path.name for path in (tmp_path / "long" / "checkpoints").iterdir()} == {"2", "6"}


def test_every_validation_sample_counts_once(ocean_model, ocean_store, tmp_path):
    """Five samples in batches of two, against the same in a batch of five."""
    losses = []
    for batch in (2, 5):
        training = {"init": ocean_model.folder, "steps": 1, "batch": batch, "learning_rate": 1e-30}
        model = gco.train(
            gco.Experiment.parse({"data": {"path": ocean_store}, "training": training}), tmp_path / str(batch)
        )
        losses.append(read_metrics(model.folder)[-1]["validation_loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert losses[0] == pytest.approx(
        min(m.get("validation_loss", math.inf) for m in read_metrics(ocean_model.folder)), rel=1e-5
    )


def test_fine_tuning_inherits_the_parent(ocean_model, ocean, tmp_path):
    ocean.assign(zos=ocean.zos * 1.5).to_netcdf(tmp_path / "data.nc")
    settings = gco.Experiment.parse(
        {"data": {"path": tmp_path / "data.nc"}, "training": {"init": ocean_model.folder, "steps": 0}}
    )
    child = gco.train(settings, tmp_path / "child")
    xr.testing.assert_equal(child.forecast(ocean, START, 3), ocean_model.forecast(ocean, START, 3))
    rates = [
        json.loads((m.folder / "run.json").read_text())["training"]["resolved"]["training"]["learning_rate"]
        for m in (child, ocean_model)
    ]
    assert rates[0] < rates[1] / 10 and load_weights(child.folder).keys() == ocean_model.weights.keys()
    with pytest.raises(gco.UserError, match=r"network\.width = 16, but training\.init inherits 8"):
        gco.train(settings, tmp_path / "wider", ["network.width=16"])


def test_worker_processes_and_streaming_give_the_same_weights(ocean_model, ocean_store, tmp_path):
    for name, loader in {"workers": {"workers": 2}, "streamed": {"memory_gb": 2e-4}}.items():
        gco.train(ocean_experiment(ocean_store, loader=loader), tmp_path / name)
        assert_same_weights(tmp_path / name, ocean_model.folder)


def test_the_published_schedule():
    stages = [Stage(rollout=1, steps=300_000), Stage(rollout=2, steps=1000, learning_rate=3e-7)]
    schedule = Schedule(stages, 32, 0, 1e-3, 1000, 1, 1, 10)
    rates = [schedule.rate(*place) for place in [(0, 499), (0, 1000), (0, 150_500), (0, 299_999), (1, 0)]]
    assert rates == pytest.approx([5e-4, 1e-3, 5e-4, 0, 3e-7], abs=1e-12)


def test_logs_give_the_speed_and_a_profile_is_written(ocean_model, ocean_store, tmp_path):
    gco.train(ocean_experiment(ocean_store), tmp_path / "run", profile=True)
    assert_same_weights(tmp_path / "run", ocean_model.folder)
    assert next((tmp_path / "run" / "profile").rglob("*.xplane.pb")).stat().st_size > 10_000
    lines = read_metrics(tmp_path / "run")
    per_sample = [line["flops_per_second"] / line["samples_per_second"] for line in lines]
    # Every point passes through each matrix of the network's ends once forward, and once or twice backward.
    ends = sum(w.size for name, w in ocean_model.weights.items() if "points" in name and w.ndim == 2)
    assert per_sample == pytest.approx(6 * per_sample[:1]) and per_sample[0] > 4 * ends * len(
        ocean_model.run.domain.points
    )
    assert 0.1 < lines[-1]["peak_memory_gib"] < 24
