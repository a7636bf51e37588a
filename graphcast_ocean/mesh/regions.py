"""The part of a map that a recipe needs."""

import numpy as np
from jaxtyping import Float

from graphcast_ocean.data.sources import Region
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import COORDINATE_TOLERANCE, Grid

MOST_CELLS = 6_000_000


def region_of(grid: Grid) -> Region:
    lat, (west, east) = grid.box
    return Region(lat=lat, lon=(west, west if grid.is_periodic else east))


def thinned(grid: Grid, region: Region | None, spacing: float = 0) -> Grid:
    """The cells within `region`; of a grid that is several times finer than `spacing`, only every so many."""
    lat, lon = grid.lat, grid.lon
    if region:
        (south, north), (west, east), slack = region.lat, region.lon, COORDINATE_TOLERANCE
        lat = lat[(lat >= south - slack) & (lat <= north + slack)]
        lon = lon[(lon - west + slack) % 360 <= ((east - west) % 360 or 360) + 2 * slack]
        if min(len(lat), len(lon)) < 2:
            raise UserError(f"mesh.region holds fewer than 2 × 2 cells of a map that has {grid}.")
        grid = Grid.from_coordinates(lat, lon)
    stride = max(int(spacing / grid.spacing), int(np.ceil(np.sqrt(len(lat) * len(lon) / MOST_CELLS))) if spacing else 1)
    stride = min(stride, len(lat) // 2, len(lon) // 2)
    return Grid(_every(grid.lat, stride), _every(grid.lon, stride))


def _every(axis: Float[np.ndarray, "n"], stride: int) -> Float[np.ndarray, "m"]:
    """As much is left over at one end as at the other, so that a grid still reaches both poles."""
    return axis[(len(axis) - 1) % stride // 2 :: stride]
