"""Times the loader on a store in ARCO-OCEAN's layout, raw and prepared, beside xarray's load() and stacking.

The store is written here from random fields on the built-in relief, and read from the page cache.
"""

import argparse
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from numcodecs import Blosc
from scipy import ndimage

import graphcast_ocean as gco
from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.loader import Loader, ShuffledStarts
from graphcast_ocean.data.sample_ocean import ARCO_DEPTHS
from graphcast_ocean.data.samples import Sampler
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.training.problem import define_problem

LAYERED = ["thetao", "so", "uo", "vo"]
FIELDS = [*LAYERED, *(f"surface{number}" for number in range(11))]


def write_store(path: Path, resolution: float, days: int, distinct_days: int) -> None:
    """Later days are hard links to earlier ones, so that a long record takes no more disk."""
    grid, depths, random = Grid.regular(resolution), np.array(list(ARCO_DEPTHS.values())), np.random.default_rng(0)
    wet = ocean_depth(grid) > depths[:, None, None]
    coords = {"time": pd.date_range("1993", periods=days), "level": list(ARCO_DEPTHS), "lat": grid.lat, "lon": grid.lon}
    data = xr.Dataset({"glorys_mask": (("level", "lat", "lon"), wet)}, coords | {"depth": ("level", depths)})
    for name in FIELDS:
        mask = wet if name in LAYERED else wet[0]
        data[name] = (
            ("time", *data.glorys_mask.dims[-mask.ndim :]),
            dask.array.zeros((days, *mask.shape), dtype="f4", chunks=(1, *mask.shape)),
        )
        data[name].encoding = {"chunks": (1, *mask.shape), "compressors": Blosc("lz4", 1)}
    data.to_zarr(path, zarr_format=2, compute=False)
    for name in FIELDS:
        mask = wet if name in LAYERED else wet[0]
        smooth = ndimage.uniform_filter(random.standard_normal(mask.shape, np.float32), 9, axes=(-2, -1))
        for day in range(days):
            chunk, earlier = (path / name / (str(d) + ".0" * mask.ndim) for d in (day, day % distinct_days))
            if day < distinct_days:
                chunk.write_bytes(Blosc("lz4", 1).encode(np.where(mask, 10 + np.roll(smooth, day, -1), np.nan)))
            else:
                os.link(earlier, chunk)


def experiment(path: Path, days: int, **loader: Any) -> gco.Experiment:
    dates = [str(np.datetime64("1993-01-01") + day) for day in (0, days - 3, days - 2, days - 1)]
    split = {"train": dates[:2], "validation": dates[2:3] * 2, "test": dates[3:] * 2}
    task = {"state": FIELDS, "normalisation": "level", "statistics_samples": 2, "computed": []}
    return gco.Experiment.parse({"data": {"path": path}, "task": task, "split": split, "loader": loader})


def our_samples(settings: gco.Experiment) -> Callable[[int], Iterator[Any]]:
    problem = define_problem(settings)
    loader = Loader(Sampler(problem.record, Cycle()), settings.loader, problem.ticks("train"))
    assert not loader.holds_record, "lower --memory-gb, or the record is simply held in memory"
    return lambda count: loader.batches(ShuffledStarts(problem.starts("train", 1)[0], 1, count, 0), 1)


def xarray_samples(path: Path, days: int) -> Callable[[int], Iterator[Any]]:
    data = xr.open_zarr(path)
    wet = np.flatnonzero(data.glorys_mask.values[0])

    def sample(first: int) -> np.ndarray:
        window = data[FIELDS].isel(time=slice(first, first + 3)).load()
        stacked = np.concatenate(
            [array.values.reshape(3, -1, array.lat.size * array.lon.size) for array in window.values()], axis=1
        )
        return stacked.take(wet, axis=-1)

    return lambda count: map(sample, np.random.default_rng(0).integers(0, days - 2, count))


def rate(samples: Iterator[Any]) -> float:
    start = time.perf_counter()
    return sum(1 for _ in samples) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resolution", type=float, default=0.25)
    parser.add_argument("--days", type=int, default=16)
    parser.add_argument("--samples", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory-gb", type=float, default=4.0)
    parser.add_argument("--folder", type=Path, help="keep the stores here, and use them again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        raw = (options.folder or Path(scratch)) / "raw.zarr"
        prepared = (options.folder or Path(scratch)) / "prepared"
        days = options.days
        if not raw.exists():
            write_store(raw, options.resolution, 10 * days, days)
        gco.prepare(experiment(raw, days), prepared)
        readers = {
            "xarray `.load()`, stacking and selecting wet points": xarray_samples(raw, days),
            "Ours, raw layout": our_samples(experiment(raw, days, memory_gb=options.memory_gb)),
            "Ours, prepared store": our_samples(experiment(prepared, days, memory_gb=options.memory_gb)),
        }
        rates = np.max([[rate(read(options.samples)) for read in readers.values()] for _ in range(options.repeats)], 0)
        print(f"| Best of {options.repeats} | Samples a second | Ratio |\n|---|---|---|")
        for name, found in zip(readers, rates, strict=True):
            print(f"| {name} | {found:.2f} | {found / rates[0]:.2f}× |")
        for length in (days, 10 * days):
            tracemalloc.start()
            rate(our_samples(experiment(raw, length, memory_gb=options.memory_gb))(options.samples))
            print(
                f"Peak allocation for {length} days: "
                f"{tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB of {options.memory_gb:g}"
            )
            tracemalloc.stop()


if __name__ == "__main__":
    main()
