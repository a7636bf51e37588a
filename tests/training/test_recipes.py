"""Worked examples, on a sea that warms by 1 a day everywhere, so that the scale of its change is 1."""

import jax
import numpy as np
import pandas as pd
import pytest

import graphcast_ocean as gco
from graphcast_ocean.model.assembly import architecture_of
from graphcast_ocean.training.metrics import read_metrics
from graphcast_ocean.training.optimiser import Optimiser
from graphcast_ocean.training.pretraining import corrupted
from graphcast_ocean.training.schedule import Schedule, truth_share
from graphcast_ocean.training.settings import Stage, TrainingSettings
from tests.helpers import series, stored
from tests.jobs import Setup, loss_and_gradient, mean_loss, portion_of
from tests.toys import Constant, Copy, Linear

WHOLE_RECORD = {"train": ["2000", "2000"]}


def warming(days=12):
    data = series(days, lat=(0.0, 30, 60))
    return data.assign(sst=data.sst * 0 + np.arange(days, dtype="f4")[:, None, None])


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    return Setup(stored(warming(), tmp_path_factory.mktemp("ramp"), split=WHOLE_RECORD), Constant)


def value(weight):
    return {"value": np.array([weight], "f4")}


@pytest.mark.parametrize(
    ("settings", "truth", "loss", "slope"),
    [
        # With a weight of 3 each step adds an error of 2, and the error of step n has the slope n.
        ({}, 0, (4 + 16 + 36) / 3, 2 * (2 + 8 + 18) / 3),
        ({"supervise": "last"}, 0, 36, 2 * 6 * 3),
        ({"supervise": "discounted"}, 0, (4 + 0.9 * 16 + 0.81 * 36) / 2.71, 2 * (2 + 0.9 * 8 + 0.81 * 18) / 2.71),
        ({"cut_every": 2}, 0, (4 + 16 + 36) / 3, 2 * (2 * 1 + 4 * 2 + 6 * 1) / 3),
        # Half of each error is fed back: 2, 3 and 3.5.
        ({"scheduled_sampling": True}, 0.5, (4 + 9 + 12.25) / 3, 2 * (2 + 3 * 1.5 + 3.5 * 1.75) / 3),
    ],
    ids=str,
)
def test_a_rollouts_loss_and_gradient_equal_the_worked_example(ramp, settings, truth, loss, slope):
    objective = ramp.objective().for_stage(Stage(steps=1, rollout=3, **settings))
    found = loss_and_gradient(ramp.run, value(3), objective, portion_of(ramp.batch(3), truth))
    assert (found.loss, found.gradient["value"][0]) == pytest.approx((loss, slope), rel=1e-4)


def test_the_truths_share_falls_as_in_the_paper():
    stage = Stage(steps=10, rollout=2, scheduled_sampling=True)
    assert [truth_share(stage, step) for step in range(10)] == pytest.approx(np.arange(9, -1, -1) / 10)


def test_pretraining_has_a_warm_up_and_decay_of_its_own():
    schedule = Schedule((Stage(steps=110, task="denoising"), Stage(steps=210)), 1, 0, 1.0, 10, 1, 1, 1)
    assert [schedule.rate(*at) for at in [(0, 60), (1, 0), (1, 10), (1, 110)]] == pytest.approx([0.5, 0.1, 1, 0.5])


@pytest.mark.parametrize("area_weights", [True, False])
def test_area_weights(tmp_path, area_weights):
    setup = Setup(stored(warming(), tmp_path, split=WHOLE_RECORD, training={"area_weights": area_weights}), Constant)
    batch = setup.batch()
    batch.targets[..., setup.run.domain.points.lat == 60] += 1
    share = 0.5 / (1 + np.sqrt(0.75) + 0.5) if area_weights else 1 / 3
    assert mean_loss(setup.run, value(1), setup.objective(), batch) == pytest.approx(share, rel=1e-4)


def test_direct_prediction_starts_from_the_mean_and_not_from_the_last_frame(tmp_path):
    setup = Setup(stored(warming(), tmp_path, split=WHOLE_RECORD, task={"prediction": "direct"}), Constant)
    days = np.arange(12)
    expected = (days.mean() + 0.5 * days.std() - 2) ** 2
    assert mean_loss(setup.run, value(0.5), setup.objective(), setup.batch()) == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def four_channels(tmp_path_factory):
    grid = {"lat": np.arange(-20.0, 20), "lon": np.arange(50.0)}
    data = series(12, "a", **grid).assign({name: series(12, name, seed=ord(name), **grid)[name] for name in "bcd"})
    return Setup(stored(data, tmp_path_factory.mktemp("four"), split=WHOLE_RECORD), Copy)


@pytest.mark.parametrize(("task", "expected"), [("autoencoder", 0), ("denoising", 4 * 0.1**2), ("masked", 2)])
def test_copying_the_input_solves_only_the_auto_encoder(four_channels, task, expected):
    setup, objective = four_channels, four_channels.objective().for_stage(Stage(steps=1, task=task))
    found = mean_loss(setup.run, value(0), objective, setup.batch(samples=slice(4)))
    assert found == pytest.approx(expected, rel=0.04, abs=1e-9)


def test_a_hidden_channel_is_hidden_in_every_frame_and_differs_by_sample(four_channels):
    window, keys = four_channels.batch(samples=slice(8)).window, jax.random.split(jax.random.key(0), 8)
    seen, target, counted = corrupted(four_channels.objective().forecaster, window, Stage(steps=1, task="masked"), keys)
    is_blank = np.ptp(np.asarray(seen.state), axis=(1, 3)) == 0
    np.testing.assert_array_equal(is_blank, counted[..., 0])
    np.testing.assert_array_equal(target, window.state[:, -1])
    assert (is_blank.sum(axis=1) == 2).all() and len(np.unique(is_blank, axis=0)) > 2


@pytest.mark.parametrize("kind", ["gaussian", "perlin"])
def test_input_noise_has_its_size_in_training_and_none_in_validation(tmp_path, kind):
    training = {"noise": kind, "noise_scale": 0.3}
    setup = Setup(stored(warming(200), tmp_path, split=WHOLE_RECORD, training=training), Constant)
    arguments = setup.run, value(1), setup.objective(), setup.batch(samples=slice(190))
    assert mean_loss(*arguments) == pytest.approx(0.09, rel=0.1)
    assert mean_loss(*arguments[:2], arguments[2].for_validation(), arguments[3]) < 1e-9


def test_a_longer_step_starts_at_every_frame(tmp_path):
    data = warming(48).assign_coords(time=pd.date_range("2000-01-01", periods=48, freq="h"))
    setup = Setup(stored(data, tmp_path, split=WHOLE_RECORD, task={"step": "6h", "history": 4}), Constant)
    batch = setup.batch(2, slice(None))
    frames = np.concatenate([batch.window.state, batch.targets], axis=1)[:, :, 0, 0]
    np.testing.assert_array_equal(frames, np.arange(18)[:, None] + 6 * np.arange(6))
    assert architecture_of(setup.run).inputs == 4 + 3 + 1, "frames, the day's and the sun's forcings, and the mask"


def test_the_moving_average_follows_its_recurrence_and_frozen_weights_stay():
    optimiser = Optimiser.of(TrainingSettings(average=0.2), frozenset({"still"}))
    weights = {"moving": np.ones((2, 2), "f4"), "still": np.ones((2, 2), "f4")}
    state, expected = optimiser.begin(weights), 1.0
    for decay in (1 / 10, 2 / 11, 0.2, 0.2):
        weights, state = optimiser.step(weights, state, weights, 0.1)
        expected = decay * expected + (1 - decay) * weights["moving"]
    np.testing.assert_allclose(state.average["moving"], expected, rtol=1e-6)
    assert (weights["still"] == 1).all() and (weights["moving"] < state.average["moving"]).all()


def test_options_combine_in_a_timed_run_that_resumes_with_the_same_steps(tmp_path):
    stages = [
        {"steps": 1, "task": "denoising"},
        {"steps": 3, "rollout": 2, "supervise": "discounted", "scheduled_sampling": True, "cut_every": 1},
    ]
    training = {"minutes": 0.002, "stages": stages, "loss": "exloss", "noise": "perlin", "average": 0.9}
    experiment = stored(series(40), tmp_path, training=training | {"optimiser": "muon", "validate_every": 10**6})
    model = gco.train(experiment, tmp_path / "run", network=Linear)
    steps = model.run.manifest.training["resolved"]["training"]["steps"]
    assert steps >= 2 and read_metrics(model.folder)[-1]["step"] == steps
    np.testing.assert_equal(gco.train(experiment, tmp_path / "run", network=Linear).weights, model.weights)


def test_a_run_that_only_pretrains_is_a_parent_for_its_own_network_alone(tmp_path):
    stages = [{"steps": 2, "task": "denoising"}, {"steps": 0}]
    parent = gco.train(stored(series(30), tmp_path, training={"stages": stages}), tmp_path / "parent", network=Constant)
    child = stored(series(30), tmp_path, training={"init": parent.folder, "steps": 0})
    assert gco.train(child, tmp_path / "child", network=Constant).weights["value"] == parent.weights["value"] != 0
    with pytest.raises(gco.UserError, match="is not the network of"):
        gco.train(child, tmp_path / "other", network=Linear)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["training.stages=[{steps=1, supervise='last'}]"], "supervise needs a rollout above 1"),
        (["training.stages=[{steps=1, task='denoising', rollout=2}]"], 'rollout needs task = "forecast"'),
        (["training.stages=[{steps=1, task='denoising'}]"], "followed by a forecasting one"),
        (["training.stages=[{steps=1, task='masked'}, {steps=1}]"], "at least two channels"),
        (["training.stages=[{steps=1, task='denoising'}, {steps=1}]", "training.loss=dwmse"], "cannot pretrain"),
        (["training.stages=[{steps=1, task='denoising'}, {steps=1}]", "network.noise=4"], "cannot pretrain"),
        (["training.loss=hubber"], "Nearest: .*huber"),
        (["training.loss=crps", "network.noise=0"], "need network.noise"),
        (["training.loss=l1", "network.noise=4"], "learns to ignore network.noise"),
        (["training.loss=exloss", "training.extremes.by=anomaly"], 'needs task.normalisation = "seasonal"'),
        (["training.loss=dwmse", "compute.accumulate=2"], "compute.accumulate must be 1"),
        (["training.loss=exloss", "compute.partitions=2"], '"exloss" needs each field whole'),
        (["training.dwmse.mix=0.3"], 'dwmse needs loss = "dwmse"'),
        (["training.freeze=layers"], "freeze needs init"),
        (["training.steps=5", "training.minutes=1"], "steps or minutes"),
        (["network.kind=unet", "network.layers=3"], 'layers does not apply to kind = "unet"'),
        (["network.blocks=4"], "blocks does not apply"),
        (["network.kind=unet", "mesh.refinement=2"], r"\[mesh\] does not apply"),
        (["network.kind=unet", "compute.partitions=2"], '"unet" needs each field whole'),
    ],
    ids=str,
)
def test_what_does_not_combine_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(gco.UserError, match=message):
        gco.train(stored(series(30), tmp_path), tmp_path / "run", changes)
    assert not (tmp_path / "run").exists()
