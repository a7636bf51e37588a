import json

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.data.forcings import ERA5_SOLAR
from graphcast_ocean.graph.edges import connect, node_features
from graphcast_ocean.model.deepmind import convert_weights
from graphcast_ocean.model.inputs import find_starts
from tests.helpers import REFERENCE, read_maps
from tests.jobs import layout_of, loss_and_gradient, mean_loss, objective_of
from tests.plain import plain_graphcast

BATCH, START = REFERENCE / "example_batch.nc", "2022-01-01T06"


def assert_close(forecast, expected, tolerance=1e-3):
    scales = xr.load_dataset(REFERENCE / "diffs_stddev_by_level.nc")
    for name in expected:
        assert (abs(forecast[name] - expected[name].values) / scales[name]).max(skipna=False) < tolerance, name


def test_three_steps_match_deepminds(deepmind_model):
    forecast = deepmind_model.forecast(xr.load_dataset(BATCH), START, 3)
    assert_close(forecast, xr.load_dataset(REFERENCE / "expected_predictions.nc"), 1e-4)
    assert forecast.attrs["license"] == "CC0"


def test_loss_and_gradients_match_deepminds(deepmind_model):
    model, expected = deepmind_model, json.loads((REFERENCE / "expected_loss.json").read_text())
    sampler = model.sampler(BATCH)
    starts, domain = find_starts(sampler.record, START), sampler.record.domain
    arguments = model.run, model.weights, objective_of(model.run, domain, layout_of(), keep_edge_terms=True)
    assert mean_loss(*arguments, sampler.batch(starts, 1)) == pytest.approx(expected["1_step"]["loss"], rel=1e-5)
    value, gradient = loss_and_gradient(*arguments, sampler.batch(starts, 3))
    assert value == pytest.approx(expected["3_step"]["loss"], rel=1e-5)
    for name, theirs in convert_weights(np.load(REFERENCE / "expected_gradients_3_step.npz"), model.run).items():
        np.testing.assert_allclose(gradient[name], theirs, atol=2e-4 * np.abs(theirs).max(), err_msg=name)


def test_our_solar_radiation_is_within_half_a_percent_of_theirs(deepmind_model):
    data = gco.open_dataset(BATCH)
    record = deepmind_model.sampler(data.drop_vars(ERA5_SOLAR)).record
    error = read_maps(record, ERA5_SOLAR, record.clock.ticks)[:, 0] - data[ERA5_SOLAR]
    assert 0 < abs(error).max() < 0.005 * data[ERA5_SOLAR].max()


def test_a_forecast_needs_only_the_input_frames(deepmind_model):
    forecast = deepmind_model.forecast(gco.open_dataset(BATCH).isel(time=[0, 1]), "latest", 3)
    assert_close(forecast, xr.load_dataset(REFERENCE / "expected_predictions.nc"), 0.02)


def test_era5s_short_names_and_hourly_rain_give_the_same_forecast(deepmind_model):
    data = gco.open_dataset(BATCH).load()
    hourly = data.reindex(
        time=pd.date_range(data.time.values[0] - np.timedelta64(5, "h"), data.time.values[-1], freq="h"), method="bfill"
    )
    hourly["tp"] = hourly.total_precipitation_6hr / 6
    short = {"temperature": "t", "geopotential": "z", "2m_temperature": "t2m", "10m_u_component_of_wind": "u10"}
    forecast = deepmind_model.forecast(hourly.drop_vars("total_precipitation_6hr").rename(short), START, 3)
    restored = forecast.rename({new: old for old, new in short.items()})
    assert_close(restored, xr.load_dataset(REFERENCE / "expected_predictions.nc"))


def test_an_output_only_variable_on_another_grid(tmp_path):
    """As the operational checkpoint: rain is predicted but not read. The oracle stacks DeepMind's channels itself."""
    rain, checkpoint = "total_precipitation_6hr", dict(np.load(REFERENCE / "params.npz"))
    listed = {
        kind: [str(checkpoint[key]) for key in checkpoint if key.startswith(f"task_config:{kind}_variables:")]
        for kind in ("input", "target", "forcing")
    }
    listed["input"].remove(rain)
    del checkpoint[f"task_config:input_variables:{len(listed['input'])}"]
    checkpoint |= {f"task_config:input_variables:{n}": np.array(name) for n, name in enumerate(listed["input"])}
    checkpoint |= {
        "model_config:resolution": np.array(0.0),
        "model_config:mesh2grid_edge_normalization_factor": np.array(0.6),
    }
    first = "params:grid2mesh_gnn/~_networks_builder/encoder_nodes_grid_nodes_mlp/~/linear_0:w"
    checkpoint[first] = checkpoint[first][2:]
    np.savez(tmp_path / "params.npz", **checkpoint)
    model = gco.import_deepmind(tmp_path / "params.npz", REFERENCE, tmp_path / "run")

    data = gco.open_dataset(BATCH).drop_vars(rain).isel(lon=slice(None, None, 2)).load()
    forecast, points = model.forecast(data, START, 1), model.sampler(data).record.domain.points
    days = (data.time - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    for name, progress in {"year": days / 365.24219, "day": days + data.lon.astype(float) / 360}.items():
        data[f"{name}_progress_sin"], data[f"{name}_progress_cos"] = (
            np.sin(2 * np.pi * progress),
            np.cos(2 * np.pi * progress),
        )
    mean, spread, change = (xr.load_dataset(REFERENCE / f"{n}_by_level.nc") for n in ("mean", "stddev", "diffs_stddev"))
    scaled = ((data - mean) / spread).map(lambda array: array.broadcast_like(data.land_sea_mask))
    stacked = [
        scaled.isel(time=times)[name]
        .transpose("time", "level", "lat", "lon", missing_dims="ignore")
        .values.reshape(-1, *points.grid.shape)
        for kind, times in (("input", [0, 1]), ("forcing", [2]))
        for name in sorted(listed[kind])
    ]
    output = "params:mesh2grid_gnn/~_networks_builder/decoder_nodes_grid_nodes_mlp/~/linear_1"
    as_theirs = {"embed_points.first.0": first, "output.second": f"{output}:w", "output.second_bias": f"{output}:b"}
    edges = connect(model.run.mesh, points, model.run.manifest.edges)
    assert edges.decoder.scale == 0.6
    weights, x = (
        model.weights | {name: checkpoint[key] for name, key in as_theirs.items()},
        points.pack(np.concatenate(stacked)).T,
    )
    result = jax.jit(plain_graphcast)(
        weights, x.astype("f4"), edges, node_features(points), node_features(model.run.mesh)
    )
    maps = iter(points.unpack(np.asarray(result).T))
    for name in sorted(listed["target"]):
        found = forecast[name].squeeze()
        scaled_output = (
            (found - mean[name]) / spread[name] if name == rain else (found - data[name].isel(time=1)) / change[name]
        )
        for level in scaled_output.values.reshape(-1, *points.grid.shape):
            np.testing.assert_allclose(level, next(maps), atol=1e-3, err_msg=name)


def test_fine_tuning_starts_from_the_checkpoint(deepmind_model, tmp_path):
    def fine_tune(steps):
        tables = {"data": {"path": BATCH}, "training": {"init": deepmind_model.folder, "steps": steps, "batch": 1}}
        return gco.train(gco.Experiment.parse(tables), tmp_path / str(steps)).forecast(BATCH, START, 3)

    parent, tuned = deepmind_model.forecast(BATCH, START, 3), fine_tune(9)
    xr.testing.assert_equal(fine_tune(0), parent)
    rmse = [
        gco.score(f, BATCH).query("system == 'model' and metric == 'rmse' and lead == 1").value for f in (parent, tuned)
    ]
    assert 0.9 < (rmse[1] / rmse[0]).mean() < 1
    assert tuned.attrs["license"] == "CC0"


def test_wrong_inputs_are_refused(deepmind_model, tmp_path):
    with pytest.raises(gco.UserError, match="global grid of 12°"):
        deepmind_model.forecast(gco.open_dataset(BATCH).isel(lat=slice(3, 9)), START, 1)
    with pytest.raises(gco.UserError, match="not a readable GraphCast checkpoint"):
        gco.import_deepmind(BATCH, REFERENCE, tmp_path / "run")
    with pytest.raises(gco.UserError, match=r"no mean_by_level\.nc"):
        gco.import_deepmind(REFERENCE / "params.npz", tmp_path, tmp_path / "run")
    assert not list(tmp_path.iterdir())
