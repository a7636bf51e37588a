"""Times a forecast step, a training step and building the graph, beside DeepMind's code or the plain formulation.

The two sides run in processes of their own and take turns, so that a busy machine slows both alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

SIZES = ["4,3,64,8", "2,4,256,16", "1,5,128,16"]
FULL_SIZE = "0.25,6,512,16"
# Each is compared with the peer's one way of doing that job, which computes land too.
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "forecast": {
        "Forecast step within a rollout": {},
        "Forecast of one step alone": {"alone": True},
        "Forecast step, ocean": {"ocean": True},
    },
    "training": {
        "Training step, `keep`": {"policy": "keep"},
        "Training step, `recompute`": {"policy": "recompute"},
        "Training step, ocean": {"ocean": True},
        "Training step, `lean`": {"kind": "lean"},
    },
    "graph": {"Building the graph": {}},
}


class Side:
    def __init__(self, python: str, script: str) -> None:
        # Otherwise the first process takes most of a GPU's memory.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONWARNINGS": "ignore"}
        command = [python, str(Path(__file__).with_name(script))]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.about = self._answer()

    def _answer(self) -> dict[str, Any]:
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.process.args[1]} stopped with status {self.process.wait()}.")
        return json.loads(line)

    def run(self, job: str, size: dict[str, Any]) -> dict[str, Any]:
        print(json.dumps([job, size]), file=self.process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self.process.communicate()


def compare(job: str, text: str, options: argparse.Namespace) -> None:
    resolution, *others = text.split(",")
    size = dict(zip(("refinement", "width", "layers"), map(int, others), strict=True))
    size |= {"resolution": float(resolution), "batch": options.batch, "precision": options.precision}
    variants = VARIANTS[job]
    with (
        closing(Side(sys.executable, "side_ours.py")) as ours,
        closing(Side(options.peer or sys.executable, "side_deepmind.py" if options.peer else "side_plain.py")) as peer,
    ):
        turns = [
            [peer.run(job, size), *(ours.run(job, size | variant) for variant in variants.values())]
            for _ in range(1 if job == "graph" else options.repeats)
        ]
    theirs, *own = ([result["seconds"] for result in results] for results in zip(*turns, strict=True))
    for label, times, result in zip(variants, own, turns[0][1:], strict=True):
        ratios = min(theirs) / min(times), statistics.median(theirs) / statistics.median(times)
        cells = [text, label, f"{min(times):.3g}", f"{min(theirs):.3g}", *(f"{ratio:.2f}×" for ratio in ratios)]
        cells += [f"{side['bytes'] / 1e9:.3g}" if "bytes" in side else "" for side in (result, turns[0][0])]
        print(f"| {' | '.join(cells)} | {ours.about['jax']}, {peer.about['jax']}; {ours.about['device']} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python interpreter that can import DeepMind's graphcast package")
    parser.add_argument("--jobs", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="DEGREES,REFINEMENT,WIDTH,LAYERS")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    options = parser.parse_args()
    name = "DeepMind's code" if options.peer else "the plain formulation"
    print(f"Beside {name}, best of {options.repeats}. Memory is XLA's temporaries.\n")
    print("| Size | | Our seconds | Theirs | Ratio | Of medians | Our GB | Theirs | JAX; device |\n" + "|---" * 9 + "|")
    for text in options.sizes:
        for job in options.jobs:
            if job != "graph":
                compare(job, text, options)
    if "graph" in options.jobs and options.peer:
        compare("graph", FULL_SIZE, options)


if __name__ == "__main__":
    main()
