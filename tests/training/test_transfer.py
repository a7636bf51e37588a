import numpy as np
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.data.sample_ocean import sample_ocean
from graphcast_ocean.training.origins import problem_of
from graphcast_ocean.workflows.inspection import describe
from tests.helpers import REFERENCE, START, ocean_experiment, series, stored


def child(parent, store, out, *changes):
    settings = gco.Experiment.parse({"data": {"path": store}, "training": {"init": parent.folder, "steps": 0}})
    return gco.train(settings, out, changes)


def assert_same(forecast, expected, tolerance=1e-5):
    for name in expected:
        np.testing.assert_allclose(forecast[name], expected[name], atol=tolerance * float(expected[name].std()))


@pytest.fixture(scope="module")
def parent(ocean_store, tmp_path_factory):
    """With weights so large that every input matters."""
    experiment = ocean_experiment(ocean_store, training={"learning_rate": 0.1}, split={"train": ["1993", "1993"]})
    return gco.train(experiment, tmp_path_factory.mktemp("parent") / "run")


def test_permuted_variables_give_the_same_forecast_even_on_data_with_other_statistics(parent, ocean, tmp_path):
    ocean.assign({name: ocean[name] * 1.5 for name in ("zos", "thetao", "10u")}).to_netcdf(tmp_path / "data.nc")
    changes = "task.state=['siconc', 'thetao', 'zos']", "task.forcing=['2t', '10u']"
    model = child(parent, tmp_path / "data.nc", tmp_path / "run", *changes)
    assert not np.array_equal(model.weights["output.second"], parent.weights["output.second"])
    assert_same(model.forecast(ocean, START, 3), parent.forecast(ocean, START, 3))


def test_added_inputs_and_outputs_leave_the_forecast_as_it_was(parent, ocean, ocean_store, tmp_path):
    changes = "task.forcing=['10v', '10u', '2t']", "task.output=['so']", "task.history=3"
    forecast = child(parent, ocean_store, tmp_path / "run", *changes).forecast(ocean, START, 2)
    assert_same(forecast, parent.forecast(ocean, START, 2))
    assert np.isfinite(forecast.so).sum() == np.isfinite(forecast.thetao).sum()


def test_a_removed_input_is_as_if_it_stood_at_its_mean(parent, ocean, ocean_store, tmp_path):
    model = child(parent, ocean_store, tmp_path / "run", "task.forcing=['2t']")
    channels = parent.run.channels
    calm = ocean.copy(deep=True)
    calm["10u"][:] = parent.run.statistics.mean[channels.span(channels.of("forcing")[:1])]
    assert_same(model.forecast(ocean, START, 2), parent.forecast(calm, START, 2, check_sizes=False))


def test_another_region_resolution_and_mesh_with_frozen_parts(parent, tmp_path):
    sample_ocean(resolution=6, days=20).to_netcdf(tmp_path / "fine.nc")
    changes = "data.region={lat=[-40, 40], lon=[150, 260]}", "task.levels=[0, 20]", "training.steps=3"
    model = child(parent, tmp_path / "fine.nc", tmp_path / "run", *changes, "training.freeze=['layers', 'embed_e*']")
    assert model.run.domain.points.grid.shape == (13, 19) and model.run.mesh.longest_side < parent.run.mesh.longest_side
    for name in parent.weights.keys() - {"embed_points.first.0", "output.second", "output.second_bias"}:
        is_frozen = name.startswith(("layers.", "embed_edges."))
        assert np.array_equal(model.weights[name], parent.weights[name]) == is_frozen, name


def test_a_deepmind_checkpoint_is_carried_to_a_region(deepmind_model, tmp_path):
    region = "data.region={lat=[-50, 50], lon=[20, 200]}", "split.train=['2022', '2022']"
    model = child(deepmind_model, REFERENCE / "example_batch.nc", tmp_path / "run", *region)
    np.testing.assert_equal(model.weights, deepmind_model.weights)
    np.testing.assert_array_equal(model.run.statistics.error_scale, deepmind_model.run.statistics.error_scale)
    assert model.run.manifest.edges.processor_scale == pytest.approx(1.05146, rel=1e-5), "an icosahedron's side"
    assert len(model.run.mesh) < len(deepmind_model.run.mesh) and model.run.manifest.credits


def test_noise_can_be_added_to_a_network_whose_control_forecast_then_is_the_parents(
    parent, ocean, ocean_store, tmp_path
):
    model = child(parent, ocean_store, tmp_path / "run", "training.loss=crps")
    assert_same(model.forecast(ocean, START, 1), parent.forecast(ocean, START, 1))
    assert model.run.manifest.network.noise == 16


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["task.prediction=direct"], "task.prediction = 'direct', but training.init inherits"),
        (["network.kind=unet"], "network.kind = 'unet', but training.init inherits"),
        (["training.freeze=processor"], 'no part "processor". It has decoder'),
        (["task.weights={zoss=2}"], '"zoss" has a weight'),
        (["training.freeze=output", "task.state=['zos', 'siconc']", "task.output=['thetao']"], "partly new"),
        (["training.freeze=*"], "nothing to train"),
        (["training.freeze=output", "task.output=['so']"], '"output.second", which is partly new'),
    ],
    ids=str,
)
def test_a_transfer_that_would_lose_the_weights_meaning_is_refused(parent, ocean_store, tmp_path, changes, message):
    with pytest.raises(gco.UserError, match=message):
        child(parent, ocean_store, tmp_path / "run", *changes)


def test_a_transfer_refuses_other_units(parent, ocean, tmp_path):
    ocean.assign(thetao=(ocean.thetao + 273.15).assign_attrs(units="K")).to_netcdf(tmp_path / "data.nc")
    with pytest.raises(gco.UserError, match='"thetao" is in K'):
        child(parent, tmp_path / "data.nc", tmp_path / "run", "task.history=3")


def test_a_transfer_keeps_the_region_split_and_mesh_that_it_does_not_name(ocean_store, tmp_path):
    sections = {"data": {"region": {"lat": [-40, 40], "lon": [150, 260]}}, "mesh": {"refinement": 3}}
    sections |= {"split": {"train": ["1993-01-20", "1993-03"], "validation": ["1993-01-01", "1993-01-10"]}}
    parent = gco.train(ocean_experiment(ocean_store, training={"steps": 0}, **sections), tmp_path / "parent")
    requested = gco.Experiment.parse({"data": {"path": ocean_store}, "training": {"init": parent.folder}})
    problem = problem_of(requested.changed(["task.history=3", "mesh.long_range=false"]))
    assert problem.record.domain.points.equals(parent.run.domain.points)
    assert problem.experiment.split.train == ("1993-01-20", "1993-03")
    assert (problem.experiment.mesh.refinement, problem.experiment.mesh.long_range) == (3, False)
    assert len(gco.make_mesh(requested.model_dump(mode="json", exclude_unset=True))) == len(parent.run.mesh)


def test_a_graph_unet_forecasts_and_is_scored_on_a_grid_that_it_never_saw(tmp_path):
    """It learns that a wave changes sign, on cells of 3°, and then says so on cells of 2°."""

    def waves(spacing, lon=36):
        data = series(60, lat=np.arange(spacing / 2, 24, spacing), lon=np.arange(spacing / 2, lon, spacing))
        sign = xr.DataArray((-1.0) ** np.arange(60), dims="time")
        return data.assign(sst=(sign * np.sin(data.lat / 5) * np.cos(data.lon / 7)).astype("f4"))

    network, training = {"kind": "graph_unet", "width": 8, "blocks": 1}, {"steps": 60, "learning_rate": 0.02}
    sections = {"task": {"normalisation": "seasonal", "history": 1}, "network": network, "training": training}
    model = gco.train(stored(waves(3), tmp_path, **sections), tmp_path / "run")
    assert model.forecast(waves(2), "2000-02-20", 1).sst.shape == (1, 1, 12, 18)
    rmse = gco.score(model, waves(2), 1).query("metric == 'rmse'").groupby("system").value.first()
    assert rmse["model"] < 0.3 * rmse["persistence"]
    assert "graph_unet, width 8" in describe(ocean_experiment(model.folder).data)
    with pytest.raises(gco.UserError, match="covers another region"):
        model.forecast(waves(2, lon=60), "2000-02-20", 1)
