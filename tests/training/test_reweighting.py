import jax
import numpy as np
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.model.assembly import architecture_of
from graphcast_ocean.training.journal import Journal
from graphcast_ocean.training.learner import Learner
from graphcast_ocean.training.losses import mse, tail_mse
from graphcast_ocean.training.reweighting import Reweighter
from graphcast_ocean.training.settings import ReweightingSettings
from graphcast_ocean.training.steps import Sharded
from tests.helpers import assert_same_weights, ocean_experiment, series, stored
from tests.jobs import Setup, layout_of, portion_of
from tests.toys import Constant, Linear

RATE = 0.05


def case(store, network=None):
    training = {"loss": "dwmse", "stages": [{"steps": 1, "rollout": 2}], "dwmse": {"width": 4, "strength": 0.8}}
    experiment = ocean_experiment(store, training=training, task={"normalisation": "seasonal"})
    setup = Setup(experiment.changed(["network="] * bool(network)), network)
    return setup, portion_of(setup.batch(2, slice(2)), meta=setup.batch(2, slice(20, 22)))


@pytest.mark.slow
def test_the_meta_gradient_is_that_through_a_real_step_of_sgd(ocean_store):
    setup, portion = case(ocean_store)
    objective, architecture, weights = setup.objective(), architecture_of(setup.run), setup.random_weights()
    reweighter = Reweighter(setup.training.dwmse, 5)
    own = reweighter.architecture.initial_weights(0)

    def meta_loss(own):
        def weighted(weights):
            losses = objective.along_rollout(architecture.network(weights), portion, mse)
            factors = reweighter.cell_factors(own, objective, portion, jax.lax.stop_gradient(losses))
            return (factors * losses * objective.cell_weights).sum(axis=(2, 3)).mean()

        stepped = jax.tree.map(lambda weight, slope: weight - RATE * slope, weights, jax.grad(weighted)(weights))
        tails = objective.along_rollout(architecture.network(stepped), portion._replace(batch=portion.meta), tail_mse)
        return (tails * objective.cell_weights).sum(axis=(2, 3)).mean()

    portion = jax.device_put(portion)
    expected, sharded = jax.jit(jax.grad(meta_loss))(own), Sharded.of(architecture, layout_of())
    _, found, factors = jax.jit(lambda: reweighter.gradients(sharded, weights, own, objective, portion, RATE))()
    largest = max(np.abs(part).max() for part in expected.values())
    assert largest > 1e-5
    for name, part in expected.items():
        np.testing.assert_allclose(found[name], part, atol=1e-4 * largest, rtol=1e-3, err_msg=name)
    cells = objective.cell_weights
    np.testing.assert_allclose((factors * cells).sum(axis=(2, 3)) / cells.sum(), 1, rtol=1e-5)


def test_two_devices_take_the_step_of_one(ocean_store):
    setup, portion = case(ocean_store, Linear)

    def step(layout):
        learner, weights = Learner.of(setup.run, setup.objective(layout), setup.training), setup.random_weights()
        state, total = learner.begin(layout.place(weights, layout.weight_specs(weights)))
        state, total = learner.take(
            setup.training.stages[0], state, total, layout.place(portion, portion.specs()), RATE
        )
        return layout.fetch((total, state.reweighting.optimiser[0].mu, state.reweighting.mean_map))

    for found, expected in zip(step(layout_of(2)), step(layout_of()), strict=True):
        largest = max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected))
        jax.tree.map(
            lambda a, b, largest=largest: np.testing.assert_allclose(a, b, atol=1e-4 * largest), found, expected
        )


def test_a_branch_that_is_switched_off_has_no_weights():
    for branches, parts in {
        "both": {"from_loss", "from_fields"},
        "loss": {"from_loss"},
        "fields": {"from_fields"},
    }.items():
        shapes = Reweighter(ReweightingSettings(branches=branches), 3).architecture.shapes()
        assert {name.split(".")[0] for name in shapes} == parts


def test_the_weights_rise_where_points_help_the_extremes_and_a_run_resumes_with_them(tmp_path, monkeypatch):
    """One number is the whole model. The eastern half and the two extreme columns warm, and the rest cools.

    So the east helps the extremes without being extreme, and the west harms them.
    """
    data = series(40, lat=np.arange(-4.0, 4), lon=np.arange(20.0))
    level = xr.DataArray([-1000, *np.zeros(18), 1000], dims="lon")
    trend = xr.DataArray([1, *[-1] * 9, *[1] * 10], dims="lon") * xr.DataArray(np.arange(40), dims="time")
    data["sst"] = (0.01 * data.sst + level + trend).astype("f4")
    training = {"loss": "dwmse", "steps": 300, "batch": 1, "validate_every": 150, "learning_rate": 0.01}
    training |= {"extremes": {"fraction": 0.05}, "dwmse": {"width": 4, "learning_rate": 0.01, "strength": 1}}
    experiment = stored(data, tmp_path, training=training, split={"train": ["2000", "2000"]})
    model = gco.train(experiment, tmp_path / "run", network=Constant)
    weights = xr.load_dataset(model.folder / "weight_maps.nc").sst
    assert weights[:, 11:19].mean() > 1.3 and weights[:, 1:9].mean() < 0.6
    assert model.weights["value"] > 0.5, "MSE alone would give 0.1"

    save = Journal.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "save", save_and_stop)
        gco.train(experiment, tmp_path / "stopped", network=Constant)
    gco.train(experiment, tmp_path / "stopped", network=Constant)
    assert_same_weights(tmp_path / "stopped", model.folder)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "stopped" / "weight_maps.nc").sst, weights)
