"""The launch scripts, against stand-ins for Slurm's and Google's commands."""

import os
import subprocess

import pytest

from tests.helpers import ROOT


def launch(folder, script, *arguments, statuses):
    """Each training ends with the next of `statuses`. Returns the script's status and the commands that it gave."""
    (folder / "statuses").write_text("".join(f"{status}\n" for status in statuses))
    for name in ("srun", "scontrol", "gcloud"):
        (folder / name).write_text(
            f'#!/bin/sh\necho "{name} $*" >> calls\n'
            'case "$*" in *"graphcast-ocean train"*) s=$(head -n 1 statuses); sed -i 1d statuses; exit $s;; esac\n'
        )
        (folder / name).chmod(0o755)
    variables = {"SLURM_JOB_ID": "77", "SLURM_CPUS_ON_NODE": "8", "PAUSE_SECONDS": "0"}
    environment = variables | {"PATH": f"{folder}:{os.environ['PATH']}"}
    done = subprocess.run([ROOT / "experiments" / "launch" / script, *arguments], cwd=folder, env=environment)
    return done.returncode, (folder / "calls").read_text().splitlines()


@pytest.mark.parametrize("status", [0, 2, 143])
def test_slurm_requeues_only_a_job_that_was_stopped(tmp_path, status):
    found, calls = launch(tmp_path, "slurm.sh", "e.toml", "runs/a", "--set", "training.seed=1", statuses=[status])
    assert found == status and calls[0].endswith("train e.toml --out runs/a --set training.seed=1")
    assert calls[1:] == ["scontrol requeue 77"] * (status == 143)


@pytest.mark.parametrize("statuses", [[0], [2], [143, 255, 0]], ids=str)
def test_a_tpu_slice_starts_again_until_it_finishes_or_is_refused(tmp_path, statuses):
    found, calls = launch(tmp_path, "tpu.sh", "slice", "zone", "e.toml", "gs://b/run", "wheels", statuses=statuses)
    assert found == statuses[-1] and sum("--out gs://b/run" in call for call in calls) == len(statuses)
