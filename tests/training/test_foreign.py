"""A user's own network and loss."""

import shutil

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from flax import nnx

import graphcast_ocean as gco
from tests import toys
from tests.helpers import ROOT, START, command, ocean_experiment, series, stored
from tests.jobs import Setup, layout_of, loss_and_gradient


@pytest.mark.slow
def test_code_named_in_an_experiment_trains_and_is_imported_again_only_if_allowed(ocean_store, ocean, tmp_path):
    source = shutil.copy(ROOT / "tests" / "toys.py", tmp_path / "research.py")
    source.write_text(source.read_text() + f"\nopen({str(tmp_path / 'imported')!r}, 'w').close()\n")
    (tmp_path / "experiment.toml").write_text(
        f'data.path = "{ocean_store}"\ntask.state = ["zos", "thetao"]\n'
        'network = { kind = "research.py:Stencil", options = { size = 3 } }\n'
        'training = { loss = "research.py:northward_slopes", steps = 4 }\n'
    )
    model = gco.train(tmp_path / "experiment.toml", tmp_path / "run")
    assert model.weights["convolution.kernel"].shape == (3, 3, 9, 4)
    (tmp_path / "imported").unlink()
    forecast = (
        "forecast",
        model.folder,
        "--data",
        ocean_store,
        "--start",
        START,
        "--steps",
        2,
        "--out",
        tmp_path / "f.nc",
    )
    refused = command(*forecast)
    assert refused.returncode == 2 and "--trust-code" in refused.stderr and not (tmp_path / "imported").exists()
    with pytest.raises(gco.UserError, match=r"set network\.kind"):
        gco.train(
            gco.Experiment.parse({"data": {"path": ocean_store}, "training": {"init": model.folder}}), tmp_path / "b"
        )
    assert command(*forecast, "--trust-code").returncode == 0
    expected = model.forecast(ocean, START, 2)
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "f.nc").zos, expected.zos)
    xr.testing.assert_equal(gco.load(model.folder, network=toys.Stencil).forecast(ocean, START, 2), expected)


def test_they_shard_by_data_and_the_loss_is_told_what_it_needs(ocean_store):
    seen = []

    def loss(comparison):
        seen.append((comparison.names, {getattr(comparison, key).shape for key in ("prediction", "mask", "weights")}))
        return toys.northward_slopes(comparison)

    experiment = ocean_experiment(ocean_store).changed(
        ["network={kind='tests.toys:Stencil', options={size=3}}", "task.state=['zos', 'thetao']"]
    )
    setup = Setup(experiment, loss=loss)
    weights, batch = setup.random_weights(), setup.batch(2, slice(4))
    alone, split = (loss_and_gradient(setup.run, weights, setup.objective(layout_of(n)), batch) for n in (1, 4))
    assert split.loss == pytest.approx(alone.loss, rel=1e-5)
    for name, gradient in alone.gradient.items():
        np.testing.assert_allclose(split.gradient[name], gradient, atol=1e-5 * np.abs(gradient).max())
    names = "zos", "thetao@0.494025", "thetao@77.8539", "thetao@643.567"
    assert seen[0] == (names, {(4, len(setup.run.domain.points))})


class WithBatchNorm(toys.Linear):
    def __init__(self, inputs, outputs, *, rngs):
        self.norm = nnx.BatchNorm(inputs, rngs=rngs)


class ChannelsFirst(toys.Linear):
    def __call__(self, x, context, noise=None):
        return self.layer(x).swapaxes(1, 2)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"network": WithBatchNorm}, '"norm.mean" of .* is a BatchStat'),
        ({"network": ChannelsFirst}, r"not \[batch, point, outputs\]"),
        ({"network": toys.Stencil}, "Cannot make .*size"),
        ({"network": toys.Linear, "loss": lambda c: jnp.sum(c.error, axis=0)}, "must return one number"),
        ({"overrides": ["network.kind=no_such_module:Net"]}, "Cannot import"),
        ({"overrides": ["training.loss=tests.toys:absent"]}, 'has no class or function "absent"'),
    ],
)
def test_mistakes_in_them_are_named(tmp_path, code, message):
    with pytest.raises(gco.UserError, match=message):
        gco.train(stored(series(30), tmp_path), tmp_path / "run", **code)
