import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from graphcast_ocean import Experiment
from graphcast_ocean.model.run import load_weights
from graphcast_ocean.training.problem import define_problem

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
COMMAND = [sys.executable, "-m", "graphcast_ocean"]
START = "1993-02-20"
TINY = {"mesh": {"refinement": 1}, "network": {"width": 8, "layers": 1}}


def experiment(path, state, **sections):
    # AdamW compiles sooner than the default.
    training = {"steps": 6, "batch": 2, "optimiser": "adamw"}
    tables = {"data": {"path": str(path)}, "task": {"state": state}, **TINY, "training": training}
    return Experiment.parse({name: tables.get(name, {}) | sections.get(name, {}) for name in tables | sections})


def ocean_experiment(path, **sections):
    """Runs that differ only in their data share one compiled step."""
    task = {"forcing": ["10u", "2t"], "static": ["deptho"]} | sections.pop("task", {})
    training = {"validate_every": 2} | sections.pop("training", {})
    return experiment(path, ["thetao", "zos", "siconc"], task=task, training=training, **sections)


def problem_of(dataset, folder, state, **sections):
    dataset.to_netcdf(folder / "data.nc")
    return define_problem(experiment(folder / "data.nc", state, **sections))


def series(times, name="sst", lat=(-10.0, 0, 10), lon=(0.0, 10, 20, 30), seed=0, **attrs):
    times = pd.date_range("2000-01-01", periods=times) if isinstance(times, int) else times
    values = np.random.default_rng(seed).normal(10, 1, (len(times), len(lat), len(lon))).astype(np.float32)
    return xr.Dataset(
        {name: (("time", "lat", "lon"), values, attrs)}, {"time": times, "lat": list(lat), "lon": list(lon)}
    )


def read_maps(record, name, ticks):
    variable = next(variable for variable in record.channels.variables if variable.name == name)
    return record.domain.points.unpack(record.read([variable], np.asarray(ticks)))


def command(*arguments, cwd=None):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=400)


def assert_same_weights(first, second):
    np.testing.assert_equal(load_weights(Path(first)), load_weights(Path(second)))


def stored(dataset, folder, **sections):
    """An experiment on every variable of `dataset` that leaves the network open."""
    dataset.to_netcdf(folder / "data.nc")
    tables = {"data": {"path": str(folder / "data.nc")}, "task": {"state": list(dataset)}, "mesh": {}}
    return Experiment.parse({name: tables.get(name, {}) | sections.get(name, {}) for name in tables | sections})
