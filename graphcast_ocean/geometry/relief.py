"""The built-in relief: NOAA's ETOPO5 (public domain), averaged to 0.25°."""

from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr
from jaxtyping import Float
from scipy import ndimage

from graphcast_ocean.geometry.grid import Grid

_ICE_SHELF_LATITUDE = -78.0
# Cells. This keeps the Black Sea, whose strait is too narrow for the grid, and drops dry depressions.
_SMALLEST_SEA = 500
_CASPIAN = np.array([42.0]), np.array([50.0])


@cache
def _ocean_depth() -> tuple[Grid, Float[np.ndarray, "lat lon"]]:
    relief = xr.load_dataset(Path(__file__).with_name("etopo_0p25.nc"))
    grid, depth = Grid(relief.lat.values, relief.lon.values), -relief.elevation.values.astype(float)
    below_sea_level = (depth > 0) & (grid.lat >= _ICE_SHELF_LATITUDE)[:, None]
    # Two copies side by side join the seas that cross Greenwich.
    basins, _ = ndimage.label(np.tile(below_sea_level, 2), structure=np.ones((3, 3)))
    sizes = np.maximum(*np.split(np.bincount(basins.ravel())[basins], 2, axis=1))
    labels = np.split(basins, 2, axis=1)[0]
    is_caspian = labels == labels.ravel()[grid.cells_at(*_CASPIAN)]
    return grid, np.where(below_sea_level & (sizes >= _SMALLEST_SEA) & ~is_caspian, depth, 0)


def ocean_depth(grid: Grid) -> Float[np.ndarray, "lat lon"]:
    """Metres of water at the centre of each cell; zero on land, in lakes and under Antarctic ice shelves."""
    fine_grid, depth = _ocean_depth()
    lat, lon = np.meshgrid(grid.lat.clip(-89.99, 89.99), grid.lon, indexing="ij")
    return depth.ravel()[fine_grid.cells_at(lat.ravel(), lon.ravel())].reshape(grid.shape)
