"""A made-up forecast and its reference in OceanBench's layout: real coasts, eddies, and a mixed layer that varies."""

from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from graphcast_ocean.evaluation.contender import OCEAN_NAMES
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.geometry.relief import ocean_depth

DEPTHS = np.array(
    [0.494, 5.08, 11.4, 21.6, 29.4, 40.3, 47.37, 65.81, 92.33, 130.7, 155.9, 222.48, 318.13, 453.9, 541.09, 643.6],
    np.float32,
)  # fmt: skip
_WAVES = 40


def write_inputs(folder: Path, resolution: float, starts: int, leads: int = 10, seed: int = 0) -> tuple[Path, Path]:
    """The forecast and the reference, as Zarr with a chunk for each frame of each variable."""
    grid = Grid(np.arange(-78, 90, resolution), np.arange(-180, 180, resolution))
    wet = ocean_depth(grid) > DEPTHS[:, None, None]
    coords = {
        "first_day_datetime": pd.date_range("2024-01-03", periods=starts, freq="7D"),
        "lead_day_index": np.arange(leads),
        "depth": ("depth", DEPTHS, {"standard_name": "depth", "units": "m"}),
        "latitude": ("latitude", grid.lat.astype(np.float32), {"standard_name": "latitude"}),
        "longitude": ("longitude", grid.lon.astype(np.float32), {"standard_name": "longitude"}),
    }
    for name, error in (("forecast", 0.04), ("reference", 0.0)):
        dataset = xr.Dataset(coords=coords)
        for variable, standard_name in OCEAN_NAMES.items():
            shape = grid.shape if variable == "zos" else wet.shape
            frames = [
                dask.delayed(_frame)(variable, grid, wet, 7 * start + lead, error * (lead + 2), seed)
                for start in range(starts)
                for lead in range(leads)
            ]
            values = dask.array.stack([dask.array.from_delayed(frame, shape, np.float32) for frame in frames])
            dims = [dim for dim in coords if dim != "depth" or variable != "zos"]
            dataset[variable] = dims, values.reshape(starts, leads, *shape), {"standard_name": standard_name}
        # Zarr 2 reads rubbish where a chunk of zeros, such as a single start's, is left out.
        dataset.to_zarr(folder / f"{name}.zarr", zarr_format=2, write_empty_chunks=True)
    return folder / "forecast.zarr", folder / "reference.zarr"


def _frame(variable: str, grid: Grid, wet: np.ndarray, day: int, error: float, seed: int) -> np.ndarray:
    def pattern(number: int) -> np.ndarray:
        """Travelling waves of unit size. A forecast has them out of phase by about `error` radians."""
        random = np.random.default_rng([seed, number])
        zonal, meridional = random.integers(1, 40, (2, _WAVES))
        phase, speed, slip = random.normal(size=(3, _WAVES))
        by_lat = np.cos(meridional * np.deg2rad(grid.lat)[:, None] + 9 * phase)
        by_lon = np.cos(zonal * np.deg2rad(grid.lon)[:, None] + 5 * phase + 0.1 * speed * day + error * slip)
        return (by_lat @ by_lon.T * 2 / _WAVES**0.5).astype(np.float32)

    depth, warmth = DEPTHS[:, None, None], np.cos(np.deg2rad(grid.lat, dtype=np.float32))[:, None] ** 2
    if variable == "zos":
        return np.where(wet[0], 0.2 * pattern(0), np.nan)
    if variable in ("uo", "vo"):
        return np.where(wet, 0.25 * pattern(1 + (variable == "vo")) * np.exp(-depth / 300), np.nan)
    stratified = 1 - np.exp(-np.maximum(depth - 50 * np.exp(0.9 * pattern(3)), 0.02 * depth) / 250)
    if variable == "thetao":
        return np.where(wet, (28 * warmth + 0.5 * pattern(4)) * (1 - 0.8 * stratified), np.nan)
    return np.where(wet, 33 + 3 * warmth + 0.4 * pattern(5) + (1 - 1.5 * warmth) * stratified, np.nan)
