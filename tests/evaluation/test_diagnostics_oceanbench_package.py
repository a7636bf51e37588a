"""Our diagnostics beside those of the real `oceanbench`, which `.ci/oceanbench` installs."""

import os
import subprocess

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from experiments.benchmarks.oceanbench_inputs import write_inputs
from experiments.benchmarks.oceanbench_speed import PACKAGE_SIDE, side_by_side
from graphcast_ocean.evaluation.forecasts import score_oceanbench
from graphcast_ocean.evaluation.oceanbench.geostrophy import Geostrophy
from graphcast_ocean.evaluation.oceanbench.mixed_layer import MixedLayer
from graphcast_ocean.geometry.grid import Grid

PYTHON = os.environ.get("GRAPHCAST_OCEAN_TEST_OCEANBENCH")
pytestmark = pytest.mark.skipif(not PYTHON, reason="GRAPHCAST_OCEAN_TEST_OCEANBENCH is unset; run .ci/oceanbench")


def globe(folder):
    """More wet cells than particles, so the draw matters; and a forecast with holes and other levels than the truth."""
    forecast, reference = map(xr.load_dataset, write_inputs(folder, resolution=1.5, starts=2))
    forecast = forecast.drop_isel(depth=[1, 4, 11])
    hole = (abs(forecast.latitude + 40) < 5) & (abs(forecast.longitude + 120) < 10)
    return forecast.where(~hole), reference


def baltic_and_biscay(folder):
    """Open edges that particles leave by, Greenwich, and the sea where absolute salinity has its own rule."""
    box = {"latitude": slice(40, 66), "longitude": slice(-30, 31)}
    files = [xr.open_dataset(path).sel(box).load() for path in write_inputs(folder, 1.0, starts=1, leads=6, seed=1)]
    return [file.assign(so=file.so.where(file.longitude < 10, file.so - 27)) for file in files]


@pytest.fixture(scope="module", params=[globe, baltic_and_biscay])
def scored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oceanbench")
    paths = folder / "ours.zarr", folder / "truth.zarr"
    for dataset, path in zip(request.param(folder), paths, strict=True):
        dataset.drop_encoding().chunk(first_day_datetime=1).to_zarr(path, zarr_format=2, write_empty_chunks=True)
    subprocess.run([PYTHON, PACKAGE_SIDE, *paths, folder, "--fields"], check=True, timeout=200)
    return folder, side_by_side(score_oceanbench(*paths), pd.read_csv(folder / "scores.csv"))


def test_rmsd_of_the_state_the_mixed_layer_and_geostrophy(scored):
    both = scored[1].query("variable != 'lagrangian_drift' and lead > 0")
    assert len(both) == (4 * 6 + 4) * both.lead.max() and (both.theirs > 0).all()
    np.testing.assert_allclose(both.ours, both.theirs, rtol=1e-4)
    np.testing.assert_allclose(both.ours, both.theirs, atol=1e-4, rtol=0)


def test_missing_fractions(scored):
    both = scored[1].query("lead == 0")
    assert len(both) == 4 * 6 + 4
    np.testing.assert_allclose(both.ours, both.theirs, atol=1e-6)


def test_drift(scored):
    both = scored[1].query("variable == 'lagrangian_drift'")
    assert list(both.lead) == list(range(2, scored[1].lead.max() + 1)) and (both.theirs > 0.5).all()
    np.testing.assert_allclose(both.ours, both.theirs, rtol=0.02)


def test_derived_maps_cell_by_cell(scored):
    theirs = xr.load_dataset(scored[0] / "fields.nc")
    frame = xr.open_zarr(scored[0] / "ours.zarr").isel(first_day_datetime=0, lead_day_index=0).sel(depth=slice(600))
    grid = Grid(frame.latitude.values.astype(float), frame.longitude.values.astype(float))
    depth = MixedLayer(grid, frame.depth.values.astype(float))(frame.thetao.values, frame.so.values)
    np.testing.assert_array_equal(depth, theirs.mixed_layer_depth)
    assert len(np.unique(depth)) > 5
    currents = Geostrophy(grid)(frame.zos.values)
    np.testing.assert_allclose(currents, [theirs.geostrophic_u, theirs.geostrophic_v], rtol=1e-5, atol=1e-7)
