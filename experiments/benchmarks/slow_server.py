"""Trains from a server on this machine that delays every request and fails some, and reports the wait for data."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import graphcast_ocean as gco
from graphcast_ocean.data.sample_ocean import sample_ocean
from graphcast_ocean.training.metrics import read_metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0.05)
    parser.add_argument("--failures", type=float, default=0.05)
    parser.add_argument("--width", type=int, default=384, help="sets how long a step takes")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.servers import http_server

    with tempfile.TemporaryDirectory() as scratch, http_server(scratch, options.delay, options.failures) as server:
        sample_ocean(days=100).to_zarr(f"{scratch}/ocean.zarr", zarr_format=2)
        tables = {
            "data": {"path": f"{server[0]}/ocean.zarr"},
            "task": {"state": ["thetao", "so", "uo", "vo", "zos", "siconc"], "forcing": ["10u", "10v", "2t"]},
            "network": {"width": options.width},
            "training": {"steps": options.steps, "batch": 4, "log_every": 1, "validation_samples": 1},
            # Too little to hold the record, so that every batch comes from the server.
            "loader": {"memory_gb": 0.03},
        }
        lines = read_metrics(gco.train(gco.Experiment.parse(tables), f"{scratch}/run").folder)[1:]
    seconds = np.array([4 / line["samples_per_second"] for line in lines])
    wait = np.average([line["data_wait"] for line in lines], weights=seconds)
    failed = sum(status == 503 for _, status in server[1])
    print(f"{seconds.mean():.2f} s a step, {wait:.1%} of it waiting; {failed} of {len(server[1])} requests failed.")


if __name__ == "__main__":
    main()
