"""Times OceanBench's diagnostics beside the real package on the same files, and compares the results.

Each side runs in a fresh process, ours with an empty compilation cache. A side's time runs from opening the files to
having the table, so it includes our compilation and theirs, but not the imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

PACKAGE_SIDE = Path(__file__).with_name("oceanbench_package.py")


def side_by_side(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Each of the package's figures with ours. Lead 0 stands for the missing fraction, averaged over leads."""
    ours = ours.assign(
        depth=ours.groupby("variable")["level"].rank(method="dense").fillna(1).astype(int) - 1,
        lead=np.where(ours.metric == "missing_fraction", 0, ours.lead),
    )
    found = ours.groupby(["variable", "depth", "lead"]).value.mean().rename("ours")
    return theirs.rename(columns={"value": "theirs"}).join(found, on=list(found.index.names))


def measured(command: list[object], cache: Path) -> dict[str, float]:
    """What the process prints, with its whole time and its peak memory."""
    began, environment = time.perf_counter(), os.environ | {"GRAPHCAST_OCEAN_CACHE": str(cache)}
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=environment)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[1]} failed.")
    return json.loads(printed.splitlines()[-1]) | {"process": time.perf_counter() - began, "GB": usage.ru_maxrss / 1e6}


def our_side(forecast: str, reference: str, table: str) -> None:
    from graphcast_ocean.evaluation.forecasts import score_oceanbench

    began = time.perf_counter()
    scores = score_oceanbench(forecast, reference)
    print(json.dumps({"all": time.perf_counter() - began}))
    scores.to_csv(table, index=False)


def compare(folder: Path, peer: str | None) -> None:
    files = folder / "forecast.zarr", folder / "reference.zarr"
    ours = measured([sys.executable, __file__, "--ours", *files, folder / "ours.csv"], folder / "cache")
    print("  ours:   ", ", ".join(f"{key} {value:.3g}" for key, value in ours.items()), flush=True)
    if peer:
        theirs = measured([peer, PACKAGE_SIDE, *files, folder], folder / "cache")
        print("  package:", ", ".join(f"{key} {value:.3g}" for key, value in theirs.items()))
        print(f"  {theirs['all'] / ours['all']:.1f}× as fast; {theirs['process'] / ours['process']:.1f}× with imports")
        both = side_by_side(pd.read_csv(folder / "ours.csv"), pd.read_csv(folder / "scores.csv")).query("lead > 0")
        for name, gaps in (both.ours / both.theirs - 1).abs().groupby(both.variable):
            print(f"  largest relative difference in {name}: {gaps.max(skipna=False):.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python interpreter that can import oceanbench; without it only we are timed")
    parser.add_argument("--resolution", type=float, default=1.0)
    parser.add_argument("--starts", type=int, nargs="+", default=[4], help="give several to see how memory grows")
    parser.add_argument("--ours", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--write", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        return our_side(*options.ours)
    if options.write:
        from oceanbench_inputs import write_inputs

        write_inputs(Path(options.write), options.resolution, options.starts[0])
        return None
    for starts in options.starts:
        print(f"{options.resolution:g}°, {starts} starts of 10 days (seconds):", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, because a child's peak memory starts from its parent's.
            size = ["--resolution", str(options.resolution), "--starts", str(starts)]
            subprocess.run([sys.executable, __file__, "--write", folder, *size], check=True)
            compare(Path(folder), options.peer)
    return None


if __name__ == "__main__":
    main()
