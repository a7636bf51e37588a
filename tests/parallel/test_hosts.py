"""Jobs of several real processes, on loopback."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest

import graphcast_ocean as gco
from graphcast_ocean.data.loader import OwnPortions
from graphcast_ocean.parallel.cluster import cluster_arguments
from graphcast_ocean.training.metrics import read_metrics
from tests.helpers import COMMAND, ocean_experiment
from tests.servers import free_port

STEPS, HOST_TIMEOUT = 60, 10


@contextmanager
def two_hosts(folder, *options):
    """Each has two devices."""
    job = {
        "JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{free_port()}",
        "GRAPHCAST_OCEAN_PROCESSES": "2",
        "GRAPHCAST_OCEAN_HOST_TIMEOUT": str(HOST_TIMEOUT),
        "JAX_NUM_CPU_DEVICES": "2",
    }
    arguments = [*COMMAND, "train", folder / "experiment.toml", "--out", folder / "run", *options]
    processes = []
    for index in "01":
        with (folder / f"{index}.log").open("w") as log:
            environment = os.environ | job | {"GRAPHCAST_OCEAN_PROCESS": index}
            processes.append(subprocess.Popen(arguments, env=environment, stdout=log, stderr=log))
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def wait_for_step(step, folder, processes):
    deadline = time.monotonic() + 300
    while not any(line["step"] >= step for line in read_metrics(folder / "run")):
        assert time.monotonic() < deadline and all(p.poll() is None for p in processes), (folder / "0.log").read_text()
        time.sleep(0.01)


@pytest.mark.slow
def test_two_hosts_stop_together_and_resume_as_one(ocean_store, tmp_path):
    training = {"steps": STEPS, "validate_every": 30, "log_every": 1, "learning_rate": 1e-4}
    settings, run = ocean_experiment(ocean_store, training=training), tmp_path / "run"
    (tmp_path / "experiment.toml").write_text(settings.to_toml())
    with two_hosts(tmp_path) as (leader, follower):
        wait_for_step(2, tmp_path, (leader, follower))
        with pytest.raises(gco.UserError, match="Another process is training"):
            gco.train(settings, run)
        follower.terminate()
        assert (leader.wait(60), follower.wait(60)) == (128 + signal.SIGTERM,) * 2
    stopped = read_metrics(run)[-1]["step"]
    assert stopped == max(int(path.name) for path in (run / "checkpoints").iterdir()) < STEPS
    assert "as 2 × 2" in (tmp_path / "0.log").read_text() and "Step" not in (tmp_path / "1.log").read_text()

    # Now one sample spans both hosts.
    with two_hosts(tmp_path, "--set", "compute.partitions=4") as (leader, follower):
        wait_for_step(stopped + 2, tmp_path, (leader, follower))
        follower.kill()
        assert leader.wait(4 * HOST_TIMEOUT) != 0
    assert f"at step {stopped} of" in (log := (tmp_path / "0.log").read_text()) and "Traceback" not in log

    resumed, whole = gco.train(settings, run), gco.train(settings, tmp_path / "whole")
    losses = [[line["loss"] for line in read_metrics(model.folder)] for model in (resumed, whole)]
    assert len(losses[1]) == STEPS and np.std(np.diff(losses[1])) > 0.01, "other samples would show"
    np.testing.assert_allclose(*losses, rtol=1e-4)


@pytest.mark.slow
def test_a_refusal_reaches_every_host(ocean_store, tmp_path):
    (tmp_path / "experiment.toml").write_text(ocean_experiment(ocean_store).to_toml())
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "thesis.tex").touch()
    with two_hosts(tmp_path) as processes:
        assert [process.wait(120) for process in processes] == [2, 2]
    assert all("is not a run folder" in (tmp_path / f"{index}.log").read_text() for index in "01")


@pytest.mark.parametrize(
    ("batch", "portions", "hosts", "own"), [(8, 1, 2, 4), (5, 2, 2, 2), (1, 1, 3, 1), (7, 4, 1, 2)]
)
def test_hosts_read_disjoint_samples_that_make_up_the_batch(batch, portions, hosts, own):
    batches = [np.arange(batch), 100 + np.arange(batch)]
    weight = np.zeros(batch)
    for host in range(hosts):
        read = OwnPortions(batches, portions, hosts * own, slice(host * own, (host + 1) * own))
        for portion, shares in enumerate(read.shares(batch)):
            assert len(read[portions + portion]) == own
            np.add.at(weight, read[portions + portion] - 100, shares)
    np.testing.assert_allclose(weight, 1 / batch)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "8", "SLURM_JOB_ID": "1"}, None),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "4,5,6"}, [0, 1, 2]),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "3"}, [0]),
    ],
    ids=["alone", "an allocation without srun", "a task for each node", "a task bound to each GPU"],
)
def test_slurm_tasks_take_the_gpus_that_they_are_given(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    assert (cluster_arguments() or {}).get("local_device_ids") == expected


def test_an_incomplete_job_description_is_refused(monkeypatch):
    monkeypatch.setenv("GRAPHCAST_OCEAN_PROCESSES", "2")
    with pytest.raises(gco.UserError, match="set GRAPHCAST_OCEAN_PROCESS to a number from 0 to 1"):
        cluster_arguments()
