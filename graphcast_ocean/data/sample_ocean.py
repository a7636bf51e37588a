"""A small simulated ocean in ARCO-OCEAN's layout. It is a toy with the right names, not a model of the sea."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float
from scipy import ndimage

from graphcast_ocean.data.labelled import LAT_ATTRIBUTES, LON_ATTRIBUTES
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.geometry.sphere import wrapped

ARCO_DEPTHS = {
    0: 0.494025, 4: 5.078224, 8: 11.405, 12: 21.59882, 16: 40.34405,
    20: 77.85385, 24: 155.8507, 28: 318.1274, 32: 643.5668, 34: 902.3393,
}  # fmt: skip
_VARIABLES = {
    "thetao": ("Temperature", "degrees_C", "sea_water_potential_temperature"),
    "so": ("Salinity", "1e-3", "sea_water_salinity"),
    "uo": ("Eastward velocity", "m s-1", "eastward_sea_water_velocity"),
    "vo": ("Northward velocity", "m s-1", "northward_sea_water_velocity"),
    "zos": ("Sea surface height", "m", "sea_surface_height_above_geoid"),
    "siconc": ("Sea ice fraction", "1", "sea_ice_area_fraction"),
    "10u": ("Eastward wind at 10 m", "m s-1", "eastward_wind"),
    "10v": ("Northward wind at 10 m", "m s-1", "northward_wind"),
    "2t": ("Air temperature at 2 m", "K", "air_temperature"),
}
_EDDIES, _STORMS, _SPIN_UP_DAYS = 220, 12, 20
_FREEZING = -1.8
Map = Float[np.ndarray, "lat lon"]


def sample_ocean(
    resolution: float = 4.0, days: int = 360, levels: tuple[int, ...] = (0, 20, 32), seed: int = 0
) -> xr.Dataset:
    """Eddies drift west and stir heat and salt; winds push the surface and cool it; cold seas freeze."""
    grid, depths = Grid.regular(resolution), np.array([ARCO_DEPTHS[level] for level in levels], np.float32)
    seabed = ocean_depth(grid)
    wet = seabed > depths[:, None, None]
    frames = list(_simulate(grid, depths, days, np.random.default_rng(seed)))
    dataset = xr.Dataset(
        coords={
            "time": pd.date_range("1993-01-01", periods=days),
            "level": np.array(levels, np.int32),
            "depth": ("level", depths, {"units": "m", "positive": "down", "standard_name": "depth"}),
            "lat": ("lat", grid.lat.astype(np.float32), LAT_ATTRIBUTES),
            "lon": ("lon", grid.lon.astype(np.float32), LON_ATTRIBUTES),
        },
        attrs={"title": "Simulated ocean", "simulated": "by graphcast-ocean, for demonstration"},
    )
    for name, (long_name, units, standard_name) in _VARIABLES.items():
        values = np.stack([frame[name] for frame in frames], dtype=np.float32)
        layered = values.ndim == 4
        values = values if name[0].isdigit() else np.where(wet if layered else wet[0], values, np.nan)
        attrs = {"long_name": long_name, "units": units, "standard_name": standard_name}
        dataset[name] = ("time", *["level"] * layered, "lat", "lon"), values, attrs
        dataset[name].encoding["chunks"] = (1, *values.shape[1:])
    dataset["deptho"] = ("lat", "lon"), np.where(wet[0], seabed, np.nan).astype(np.float32), {"units": "m"}
    dataset["glorys_mask"] = ("level", "lat", "lon"), wet
    return dataset


def _simulate(
    grid: Grid, depths: np.ndarray, days: int, random: np.random.Generator
) -> Iterator[dict[str, np.ndarray]]:
    lat, flat = np.deg2rad(grid.lat)[:, None], np.zeros(grid.shape)
    eddies, weather = _eddies(grid, random), _weather(grid, random)
    deep_reach, surface_reach = (np.exp(-depths / scale)[:, None, None] for scale in (700, 40))
    normal_salt = 34.6 + deep_reach * 1.4 * np.cos(3 * lat) * np.cos(lat) + flat
    heat, salt, ice = 2 + deep_reach * (28 * np.cos(lat) ** 2 - 4) + flat, normal_salt, flat
    for day in range(-_SPIN_UP_DAYS, days):
        height, (pressure, warmth) = next(eddies), next(weather)
        gust_u, gust_v = _along_contours(pressure, grid)
        wind_u, wind_v = 40 * gust_u - 5 * np.cos(4 * lat), 40 * gust_v
        air = 36 * np.cos(lat) ** 2 - 8 - 6 * np.sin(lat) * np.cos(2 * np.pi * (day - 20) / 365.25) + 3 * warmth
        eddy_u, eddy_v = _along_contours(height, grid)
        u = 8 * deep_reach * eddy_u + 0.015 * surface_reach * wind_u
        v = 8 * deep_reach * eddy_v + 0.015 * surface_reach * wind_v
        normal_heat = 2 + deep_reach * (28 * np.cos(lat) ** 2 - 4 + 6 * height)
        heat, salt = (_carried(tracer, u, v, grid) for tracer in (heat, salt))
        heat = np.maximum(
            heat + 0.06 * (normal_heat - heat) + 0.12 * surface_reach * (1 - ice) * (air - heat), _FREEZING
        )
        salt = salt + 0.05 * (normal_salt + deep_reach * height - salt)
        ice = np.clip(ice + 0.015 * (_FREEZING - air), 0, 1)
        if day >= 0:
            yield {
                "thetao": heat,
                "so": salt,
                "uo": u,
                "vo": v,
                "zos": height,
                "siconc": ice,
                "10u": wind_u,
                "10v": wind_v,
                "2t": air + 273.15,
            }


def _eddies(grid: Grid, random: np.random.Generator) -> Iterator[Map]:
    """Sea level. Each eddy grows and fades, and drifts west, faster near the equator."""
    lat, lon, phase, period, radius = random.uniform([-68, 0, 0, 60, 5], [68, 360, 7, 140, 9], (_EDDIES, 5)).T
    by_lat = np.exp(-(((grid.lat[:, None] - lat) / radius) ** 2) / 2)
    while True:
        lon, phase = lon - 1.6 * np.cos(np.deg2rad(lat)), phase + 2 * np.pi / period
        by_lon = np.exp(-((wrapped(grid.lon[:, None] - lon) * np.cos(np.deg2rad(lat)) / radius) ** 2) / 2)
        yield 0.25 * by_lat * np.sin(phase) @ by_lon.T


def _weather(grid: Grid, random: np.random.Generator) -> Iterator[tuple[Map, Map]]:
    """Two patterns of unit size from waves that travel east and change at random, so the forcing is news."""
    zonal, meridional = random.integers(2, 8, (2, _STORMS))
    by_lat = (
        np.cos(meridional * np.deg2rad(grid.lat)[:, None] + random.uniform(0, 7, _STORMS))
        * np.cos(np.deg2rad(grid.lat))[:, None]
    )
    by_lon, waves = np.exp(1j * zonal[:, None] * np.deg2rad(grid.lon)), np.zeros(_STORMS, complex)
    while True:
        waves = 0.85 * np.exp(-0.4j) * waves + 0.25 * (random.normal(size=_STORMS) + 1j * random.normal(size=_STORMS))
        pattern = by_lat * waves @ by_lon
        yield pattern.real, pattern.imag


def _along_contours(height: Map, grid: Grid) -> tuple[Map, Map]:
    """The flow of a stream function, turned by hemisphere as geostrophic flow is; per degree."""
    lat = np.deg2rad(grid.lat)[:, None]
    eastward_slope = (np.roll(height, -1, 1) - np.roll(height, 1, 1)) / (2 * grid.spacing * np.cos(lat).clip(0.3))
    return -np.tanh(6 * lat) * np.gradient(height, grid.lat, axis=0), np.tanh(6 * lat) * eastward_slope


def _carried(tracer: np.ndarray, u: np.ndarray, v: np.ndarray, grid: Grid) -> Float[np.ndarray, "level lat lon"]:
    """One day's advection, several times faster than the real one so that it shows on a coarse grid."""
    level, row, column = np.indices(tracer.shape)
    cells = 4 / grid.spacing
    source = (
        level,
        (row - cells * v).clip(0, len(grid.lat) - 1),
        column - cells * u / np.cos(np.deg2rad(grid.lat)).clip(0.3)[:, None],
    )
    return ndimage.map_coordinates(tracer, source, order=1, mode="grid-wrap")
