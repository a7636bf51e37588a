"""DeepMind's side of `model.py`. It runs in an interpreter that can import their `graphcast` package."""

from typing import Any

import haiku as hk
import jax
import numpy as np
import xarray as xr
from absl import logging
from graphcast import autoregressive, casting, graphcast, normalization, xarray_jax
from timing import Job, compiled_job, seconds, serve

TASK = graphcast.TASK_13


def example(size: dict[str, Any]) -> tuple[xr.Dataset, xr.Dataset, xr.Dataset]:
    """Random inputs, targets and forcings for one step."""
    rows, random = round(180 / size["resolution"]), np.random.default_rng(0)
    coords = {
        "batch": np.arange(size["batch"]),
        "time": np.arange(-1, 2) * np.timedelta64(6, "h").astype("m8[ns]"),
        "level": list(TASK.pressure_levels),
        "lat": np.linspace(-90, 90, rows + 1, dtype=np.float32),
        "lon": np.arange(2 * rows, dtype=np.float32) * 180 / rows,
    }
    data = xr.Dataset(coords=coords)
    for name in TASK.input_variables:
        leading = () if name in graphcast.STATIC_VARS else ("batch", "time")
        dims = (*leading, *(("level",) if name in graphcast.ALL_ATMOSPHERIC_VARS else ()), "lat", "lon")
        data[name] = dims, random.standard_normal([len(coords[dim]) for dim in dims], np.float32)
    data = data.drop_vars("batch")
    future = data.isel(time=[2])
    return data.isel(time=[0, 1]), future[list(TASK.target_variables)], future[list(TASK.forcing_variables)]


def core(size: dict[str, Any]) -> graphcast.GraphCast:
    config = graphcast.ModelConfig(
        resolution=size["resolution"],
        mesh_size=size["refinement"],
        latent_size=size["width"],
        gnn_msg_steps=size["layers"],
        hidden_layers=1,
        radius_query_fraction_edge_length=0.6,
    )
    return graphcast.GraphCast(config, TASK)


def predictor(size: dict[str, Any]) -> autoregressive.Predictor:
    """Wrapped as in their demo notebook. Their rematerialisation applies only to longer rollouts."""
    ones = xr.Dataset({name: np.float32(1) for name in TASK.input_variables})
    network = casting.Bfloat16Cast(core(size), enabled=size["precision"] == "bfloat16")
    scaled = normalization.InputsAndResiduals(network, ones, ones * 0, ones)
    return autoregressive.Predictor(scaled, gradient_checkpointing=True)


def make_job(name: str, size: dict[str, Any]) -> Job:
    if name == "graph":
        rows = round(180 / size["resolution"])
        grid = xr.Dataset(coords={"lat": np.linspace(-90, 90, rows + 1), "lon": np.arange(2 * rows) * 180 / rows})
        build = hk.transform(lambda: core(size)._maybe_init(grid))
        return lambda: {"seconds": seconds(lambda: build.init(None))}
    forecast = hk.without_apply_rng(hk.transform(lambda *batch: predictor(size)(*batch)))
    loss = hk.transform(lambda *batch: xarray_jax.unwrap_data(predictor(size).loss(*batch)[0].mean()))
    batch = example(size)
    weights = jax.jit(forecast.init)(jax.random.key(0), *batch)
    if name == "training":
        gradient = jax.value_and_grad(lambda weights, *batch: loss.apply(weights, jax.random.key(0), *batch))
        return compiled_job(gradient, weights, *batch)
    return compiled_job(forecast.apply, weights, *batch)


if __name__ == "__main__":
    logging.set_verbosity(logging.ERROR)
    serve(make_job)
