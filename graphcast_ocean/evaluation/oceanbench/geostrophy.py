"""Surface geostrophic currents from the slope of the sea."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM

GRAVITY, ROTATION_RATE = 9.81, 7.2921e-5
EQUATORIAL_BAND = 5.0


class Geostrophy:
    def __init__(self, grid: Grid) -> None:
        lat, radius = np.deg2rad(grid.lat)[:, None], 1000 * EARTH_RADIUS_KM
        # The balance fails near the equator, and on a pole there is no east.
        balanced = (np.abs(grid.lat) >= EQUATORIAL_BAND) & (np.abs(grid.lat) < 90)
        speed = GRAVITY / (2 * ROTATION_RATE * np.where(balanced[:, None], np.sin(lat), np.nan))
        height, width = radius * np.gradient(lat, axis=0), radius * np.cos(lat) * np.gradient(np.deg2rad(grid.lon))
        self._factors = jax.device_put(((-speed / height).astype(np.float32), (speed / width).astype(np.float32)))
        self._periodic = grid.is_periodic

    def __call__(self, sea_level: Float[np.ndarray, "lat lon"]) -> Float[Array, "2 lat lon"]:
        """Eastward and northward, in m/s, by centred differences: so NaN beside land."""
        return _currents(sea_level, *self._factors, periodic=self._periodic)


@partial(jax.jit, static_argnames="periodic")
def _currents(
    sea_level: Float[Array, "lat lon"],
    eastward: Float[Array, "lat 1"],
    northward: Float[Array, "lat lon"],
    periodic: bool,
) -> Float[Array, "2 lat lon"]:
    rise_north, rise_east = jnp.gradient(sea_level)
    if periodic:
        rise_east = (jnp.roll(sea_level, -1, 1) - jnp.roll(sea_level, 1, 1)) / 2
    return jnp.stack([eastward * rise_north, northward * rise_east])
