"""Times a forecast step, a training step and building the graph, beside DeepMind's code or the plain formulation.

The two sides run in processes of their own and take turns, so that a busy machine slows both alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

JOBS = {
    "forecast": "Forecast step within a rollout",
    "single": "Forecast of a single step",
    "training": "Training step (loss and gradient)",
    "graph": "Building the graph",
}


class Side:
    def __init__(self, python: str, script: str, size: dict[str, Any]) -> None:
        # Otherwise the first process takes most of a GPU's memory.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONWARNINGS": "ignore"}
        command = [python, str(Path(__file__).with_name(script)), json.dumps(size)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.about = self._answer()

    def _answer(self) -> dict[str, Any]:
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.process.args[1]} stopped with status {self.process.wait()}.")
        return json.loads(line)

    def run(self, job: str) -> dict[str, Any]:
        print(job, file=self.process.stdin, flush=True)
        return self._answer()


def row(label: str, ours: float, theirs: float | None, unit: str) -> str:
    peer = f"{theirs:.3g} {unit} | {theirs / ours:.2f}×" if theirs else "not measured | "
    return f"| {label} | {ours:.3g} {unit} | {peer} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python interpreter that can import DeepMind's graphcast package")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--kind", choices=("graphcast", "lean"), default="graphcast", help="our network")
    parser.add_argument("--compute", type=json.loads, default={}, help="our [compute] settings, as JSON")
    defaults = {"resolution": 2.0, "refinement": 4, "width": 256, "layers": 16, "batch": 1}
    for name, default in (defaults | {"graph-resolution": 0.25, "graph-refinement": 6}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    ours = Side(sys.executable, "side_ours.py", vars(options))
    peer = Side(options.peer or sys.executable, "side_deepmind.py" if options.peer else "side_plain.py", vars(options))
    name = "DeepMind's code" if options.peer else "Plain formulation"
    print(f"Ours: {ours.about}. {name}: {peer.about}. Best of {options.repeats}, with medians in the last column.\n")
    print(f"| | Ours | {name} | Ratio | Ratio of medians |\n|---|---|---|---|---|")
    for job in options.jobs:
        repeats = min(2, options.repeats) if job == "graph" else options.repeats
        own, theirs = zip(*((ours.run(job), peer.run(job)) for _ in range(repeats)), strict=True)
        times = [[result.get("seconds", 0) for result in side] for side in (own, theirs)]
        medians = f" {statistics.median(times[1]) / statistics.median(times[0]):.2f}× |" if theirs[0] else " |"
        print(row(JOBS[job], min(times[0]), min(times[1]), "s") + medians, flush=True)
        if "bytes" in own[0]:
            print(row("… its peak temporary memory", own[0]["bytes"] / 1e9, theirs[0]["bytes"] / 1e9, "GB") + " |")
    for side in (ours, peer):
        side.process.communicate()


if __name__ == "__main__":
    main()
