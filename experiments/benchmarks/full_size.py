"""Full-size GraphCast through `train`, `forecast` and `plan`, on made-up fields with ERA5's names at 0.25°.

`plan` also sizes an ocean model on a 30 km mesh. The stores and runs are written under --folder.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import dask.array
import pandas as pd
import xarray as xr
from loader import LAYERED, write_store

import graphcast_ocean as gco
from graphcast_ocean.geometry.grid import Grid

EXPERIMENTS = Path(__file__).parents[1]
LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
FRAMES = 3


def weather_experiment(folder: Path) -> list[str]:
    """The published recipe, on a store that holds one window."""
    store, recipe = folder / "weather.zarr", EXPERIMENTS / "era5_0p25deg.toml"
    if not store.exists():
        grid, task = Grid.regular(0.25), gco.Experiment.read(recipe).task
        sizes = {"time": FRAMES, "level": len(LEVELS), "lat": len(grid.lat), "lon": len(grid.lon)}
        times = pd.date_range("2000-01-01", periods=FRAMES, freq="6h")
        data = xr.Dataset(coords={"time": times, "level": LEVELS, "lat": grid.lat, "lon": grid.lon})
        data.level.attrs["units"] = "hPa"
        for number, name in enumerate([*task.state, *task.static]):
            dims = [*(["time"] * (name in task.state)), *(["level"] * (number < 6)), "lat", "lon"]
            chunks = [1 if dim == "time" else -1 for dim in dims]
            data[name] = (
                dims,
                dask.array.random.default_rng(number).random([sizes[d] for d in dims], "f4", chunks=chunks),
            )
        data.to_zarr(store, zarr_format=2)
    return [
        str(recipe),
        f"data.path={store}",
        'split={train=["2000", "2000"]}',
        "training.batch=1",
        "loader.memory_gb=1",
    ]


def ocean_experiment(folder: Path) -> list[str]:
    store, recipe = folder / "ocean.zarr", folder / "ocean.toml"
    if not store.exists():
        write_store(store, 0.25, days=8, distinct_days=2)
    mesh = folder / "mesh_30km.nc"
    if not mesh.exists():
        gco.make_mesh(EXPERIMENTS.parent / "meshes" / "uniform_120km.toml", mesh, overrides=["size=30"])
    task = {"state": [*LAYERED, "surface0", "surface1"], "forcing": [f"surface{n}" for n in range(2, 11)]}
    tables = {"data": {"path": store}, "task": task | {"normalisation": "seasonal", "harmonics": 3}}
    tables |= {
        "mesh": {"file": mesh},
        "network": {"kind": "graphcast", "width": 512, "layers": 16},
        "training": {"batch": 1},
    }
    recipe.write_text(gco.Experiment.parse(tables).to_toml(given_only=True))
    return [str(recipe)]


def run(command: str, experiment: list[str], *options: str) -> None:
    """As a process of its own, so that the peak is that of the command alone."""
    arguments = [command, experiment[0], *(f"--set={setting}" for setting in experiment[1:]), *options]
    print("\n$ graphcast-ocean", *arguments, flush=True)
    began, process = time.perf_counter(), subprocess.Popen([sys.executable, "-m", "graphcast_ocean", *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    print(f"{time.perf_counter() - began:.0f} s, peak resident memory {usage.ru_maxrss / 2**20:.1f} GiB", flush=True)
    if status:
        sys.exit(f"{command} failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["plan", "rollout", "ocean", "train", "forecast"])
    parser.add_argument("--folder", type=Path, required=True)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(exist_ok=True)
    one_step = [*weather_experiment(folder), "training.stages=[{rollout=1, steps=1}]", "training.warmup=0"]
    for part in arguments.parts:
        if part == "plan":
            run("plan", one_step)
        elif part == "rollout":
            run("plan", weather_experiment(folder), "--memory=40")
        elif part == "ocean":
            run("plan", ocean_experiment(folder), "--memory=40", "--devices=4")
        elif part == "train":
            run("train", one_step, f"--out={folder / 'run'}")
        else:
            data, out = f"--data={folder / 'weather.zarr'}", f"--out={folder / 'forecast.zarr'}"
            run("forecast", [str(folder / "run")], data, out, "--steps=1", "--overwrite")


if __name__ == "__main__":
    main()
