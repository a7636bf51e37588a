import os
import shutil

import pandas as pd
import pytest

import graphcast_ocean as gco
from graphcast_ocean.report.effects import effects_of
from graphcast_ocean.workflows.study_file import Study
from tests.helpers import ROOT, command, series, stored

STUDY = """
experiment = "experiment.toml"
seeds = [0, 1]
leads = [1, 2]
set = ["network.kind=toys.py:Linear", "training={steps=40, learning_rate=0.1, validate_every=40}"]
[choices.rate]
none = "training.learning_rate=1e-9"
absurd = { set = ["training.learning_rate=1e30"], seeds = [0] }
"""


def test_a_study_finds_the_effect_survives_a_failure_and_resumes(tmp_path):
    """On white noise, learning takes the error from that of persistence to 1/√2 of it."""
    (tmp_path / "experiment.toml").write_text(stored(series(200), tmp_path).to_toml(given_only=True))
    (tmp_path / "study.toml").write_text(STUDY)
    shutil.copy(ROOT / "tests" / "toys.py", tmp_path)
    out = tmp_path / "out"
    assert gco.study(tmp_path / "study.toml", out, only=["base"]).variant.tolist() == ["base"]
    written = (out / "runs/base/base-seed0/result.json").stat().st_mtime_ns
    finished = command("study", tmp_path / "study.toml", "--out", out, "--jobs", min(2, len(os.sched_getaffinity(0))))
    assert finished.returncode == 2 and "1 of the runs failed" in finished.stderr and "not finite" in finished.stderr
    assert (out / "runs/base/base-seed0/result.json").stat().st_mtime_ns == written
    effects = pd.read_csv(out / "effects.csv").set_index("variant")
    assert effects.effect["none"] == pytest.approx(41, abs=9)
    assert (
        effects.verdict[["none", "absurd"]].tolist() == ["worse", "failed"]
        and "| rate | none | 2 | 40 |" in finished.stdout
    )
    assert (out / "effects.png").stat().st_size > 5000
    (tmp_path / "toys.py").write_text((tmp_path / "toys.py").read_text().replace("0.01", "0.02"))
    with pytest.raises(gco.UserError, match="trained with other settings or code"):
        gco.study(tmp_path / "study.toml", out)
    (tmp_path / "longer.toml").write_text(STUDY + 'longer = "task.step=2d"')
    with pytest.raises(gco.UserError, match=r"rate\.longer: with another task\.step"):
        gco.study(tmp_path / "longer.toml", tmp_path / "longer")
    with pytest.raises(gco.UserError, match="not a study's folder"):
        gco.study(tmp_path / "study.toml", tmp_path)


def test_an_effect_within_the_spread_of_seeds_is_called_noise():
    values = {"base": [1.0, 1.1, 0.9], "same": [1.05, 1.15, 0.95], "good": [0.5, 0.6, 0.4]}
    rows = [{"choice": v, "variant": v, "seed": s, "value": x} for v, own in values.items() for s, x in enumerate(own)]
    scores = pd.DataFrame(rows).assign(variable="x", level=float("nan"), lead=1, metric="rmse")
    effects = effects_of(scores.assign(steps=1, seconds=1, parameters=1), scores, ["rmse"])
    assert effects.effect.tolist() == pytest.approx([0, 5, -50]) and effects.spread.tolist() == pytest.approx([10] * 3)
    assert effects.verdict.tolist() == ["", "within noise", "better"]


@pytest.mark.parametrize("path", sorted((ROOT / "experiments" / "studies").glob("*.toml")), ids=lambda path: path.stem)
def test_every_variant_of_a_shipped_study_is_another_valid_experiment(path):
    trials = Study.read(path).trials(path.parent, ())
    assert len({trial.experiment.to_toml() for trial in trials}) == len(trials) > 2
