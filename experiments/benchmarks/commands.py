"""Times every command from the start of its process, and the Python calls behind them, on simulated oceans.

The large input has ten times the cells of the small one, and neither has round sizes. Caches begin empty.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DAYS, LEADS, STARTS = 97, 5, ["1993-03-01", "1993-03-08", "1993-03-15"]
RESOLUTIONS = {"small": 180 / 37, "large": 180 / 117}
EXPERIMENT = """
[task]
state = ["thetao", "uo", "vo", "zos"]
forcing = ["10u", "10v"]
[training]
batch = 3
validation_samples = 3
[data]
path = "ocean.zarr"
"""
KINDS = {
    "global": ["training.steps=10"],
    "regional": [
        "data.region={lat=[-55, 66], lon=[-97, 21]}",
        "task.boundary=1",
        "mesh.kind=coastline",
        "training.stages=[{steps=10, rollout=3}]",
    ],
}
Times = dict[str, float]


def started(folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
    environment = os.environ | {"GRAPHCAST_OCEAN_CACHE": str(folder / "cache")}
    with (folder / "log").open("w") as log:
        return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log)


def command_times(folder: Path, overrides: list[str]) -> Times:
    times: Times = {}

    def run(label: str, *arguments: str) -> None:
        began, process = time.perf_counter(), started(folder, "-m", "graphcast_ocean", *arguments)
        if arguments[0] == "train":
            metrics = folder / arguments[-1] / "metrics.jsonl"
            while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.02)
            times[f"{label}, to its first step"] = time.perf_counter() - began
        if process.wait():
            sys.exit((folder / "log").read_text())
        times[label] = time.perf_counter() - began

    experiment = ["experiment.toml", *(f"--set={override}" for override in overrides)]
    run("`--help`", "--help")
    run("`inspect`", "inspect", "ocean.zarr")
    run("`train`", "train", *experiment, "--out", "first")
    run("`train` again", "train", *experiment, "--out", "second")
    starts = [f"--start={start}" for start in STARTS]
    run("`forecast`", "forecast", "first", "--data=ocean.zarr", *starts, f"--steps={LEADS}", "--out=forecast.zarr")
    run("`evaluate`", "evaluate", "first", f"--steps={LEADS}", "--out=report")
    run("`mesh`", "mesh", *experiment, "--out=mesh.nc")
    run("`prepare`", "prepare", *experiment, "--out=store")
    run("`plan`", "plan", *experiment)
    if started(folder, __file__, "--calls", *overrides).wait():
        sys.exit((folder / "log").read_text())
    return times | json.loads((folder / "calls.json").read_text())


def call_times(overrides: list[str]) -> Times:
    """In one process, after the commands have filled the caches."""
    times: Times = {}

    @contextmanager
    def timed(label: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        times[label] = time.perf_counter() - began

    with timed("`gco.open_dataset`, with its imports"):
        import graphcast_ocean as gco

        data = gco.open_dataset("ocean.zarr")
    with timed("`gco.train`, with its imports"):
        model = gco.train("experiment.toml", "third", overrides)
    lines = Path("third/metrics.jsonl").read_text().splitlines()
    times["… one of its steps"] = statistics.median(json.loads(line)["seconds"] for line in lines[1:])
    with timed("`model.forecast`"):
        model.forecast(data, STARTS, LEADS)
    with timed("… again"):
        forecast = model.forecast(data, STARTS, LEADS)
    with timed("… again, to Zarr"):
        model.forecast(data, STARTS, LEADS, out="again.zarr")
    with timed("`gco.score` of that forecast"):
        gco.score(forecast, data)
    with timed("`gco.evaluate` of it"):
        gco.evaluate(forecast, "again", data)
    with timed("`gco.make_mesh`"):
        gco.make_mesh("experiment.toml", overrides=overrides)
    with timed("`gco.prepare`"):
        gco.prepare("experiment.toml", "other", overrides)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=RESOLUTIONS, default=list(RESOLUTIONS))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--calls", nargs="*", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.calls is not None:
        Path("calls.json").write_text(json.dumps(call_times(options.calls)))
        return
    from graphcast_ocean.data.sample_ocean import sample_ocean

    columns = {}
    for size in options.sizes:
        data = sample_ocean(RESOLUTIONS[size], DAYS)
        for kind in options.kinds:
            with tempfile.TemporaryDirectory() as name:
                data.to_zarr(Path(name, "ocean.zarr"), zarr_format=2)
                Path(name, "experiment.toml").write_text(EXPERIMENT)
                columns[f"{kind}, {size}"] = command_times(Path(name), KINDS[kind])
    print(f"| Seconds | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for label in next(iter(columns.values())):
        print(f"| {label} | {' | '.join(f'{times[label]:.3g}' for times in columns.values())} |")


if __name__ == "__main__":
    main()
