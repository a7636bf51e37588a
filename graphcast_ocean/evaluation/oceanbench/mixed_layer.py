"""Mixed-layer depth: the first level that is 0.03 kg/m³ denser than the top one.

TEOS-10's exact density takes an iteration and several long series for each cell. A polynomial fitted to it settles
nearly every column, and gsw is asked only about those too close to call, so the result is gsw's in all of them.
"""

from functools import cache

import gsw
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from graphcast_ocean.geometry.grid import Grid

DEEPEST, THRESHOLD = 600.0, 0.03
_DEGREE = 7
_COLDEST, _WARMEST, _SALTIEST = -3.0, 40.0, 45.0
MARGIN = 1e-4
"""kg/m³. Over ten times the polynomial's largest error, with float32's rounding."""


def potential_density(absolute_salinity: np.ndarray, temperature: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """As in OceanBench, metres stand for decibars and potential temperature for temperature."""
    return gsw.pot_rho_t_exact(np.maximum(absolute_salinity, 0), temperature, depth, 0)


class MixedLayer:
    def __init__(self, grid: Grid, depths: Float[np.ndarray, "level"]) -> None:
        """`depths` ascend, and end at `DEEPEST` or above."""
        self.grid, self.depths = grid, depths
        lat, lon = grid.lat[:, None], grid.lon
        # At one place, absolute salinity is linear in practical salinity. Only the Baltic has an offset.
        offset = gsw.SA_from_SP(0, 0, lon, lat)
        scale = np.stack([gsw.SA_from_SP(1, depth, lon, lat) - offset for depth in depths], dtype=np.float32)
        self._constants = jax.device_put(
            (np.stack([_fit(depth) for depth in depths]), offset.astype(np.float32), scale)
        )

    def __call__(
        self, temperature: Float[np.ndarray, "level lat lon"], salinity: Float[np.ndarray, "level lat lon"]
    ) -> Float[np.ndarray, "lat lon"]:
        """The deepest wet level where none is dense enough, and NaN on land."""
        level, unsure = map(np.array, _first_dense_level(temperature, salinity, *self._constants))
        rows, columns = np.nonzero(unsure)
        depths, heat = self.depths[:, None], temperature[:, rows, columns]
        with np.errstate(invalid="ignore", over="ignore"):
            salt = gsw.SA_from_SP(salinity[:, rows, columns], depths, self.grid.lon[columns], self.grid.lat[rows])
            density = potential_density(salt, heat, depths)
            dense = density - density[0] >= THRESHOLD
        deepest = len(depths) - 1 - np.isfinite(heat[::-1]).argmax(axis=0)
        level[rows, columns] = np.where(dense.any(axis=0), dense.argmax(axis=0), deepest)
        return np.where(np.isfinite(temperature[0]), self.depths.astype(np.float32)[level], np.nan)


@cache
def _fit(depth: float) -> Float[np.ndarray, "salt_power heat_power"]:
    """Density less 1,020 kg/m³, in the root of salinity and in temperature, both scaled to ±1."""
    nodes = np.polynomial.chebyshev.chebpts1(2 * _DEGREE)
    salinity, temperature = _SALTIEST * ((nodes + 1) / 2) ** 2, _COLDEST + (nodes + 1) / 2 * (_WARMEST - _COLDEST)
    solve = np.linalg.pinv(np.polynomial.polynomial.polyvander(nodes, _DEGREE))
    density = potential_density(salinity[:, None], temperature, np.array(depth)) - 1020
    return (solve @ density @ solve.T).astype(np.float32)


def _fitted_density(
    terms: Float[Array, "salt_power heat_power"], salinity: Float[Array, "*n"], temperature: Float[Array, "*n"]
) -> Float[Array, "*n"]:
    salt, heat = 2 * jnp.sqrt(salinity / _SALTIEST) - 1, 2 * (temperature - _COLDEST) / (_WARMEST - _COLDEST) - 1
    total = jnp.zeros_like(salt)
    for row in terms[::-1]:
        total = total * salt + jnp.polyval(row[::-1], heat, unroll=_DEGREE + 1)
    return total


@jax.jit
def _first_dense_level(
    temperature: Float[Array, "level lat lon"],
    salinity: Float[Array, "level lat lon"],
    terms: Float[Array, "level salt_power heat_power"],
    offset: Float[Array, "lat lon"],
    scale: Float[Array, "level lat lon"],
) -> tuple[Int[Array, "lat lon"], Bool[Array, "lat lon"]]:
    """And the columns where the polynomial cannot be trusted with that."""
    absolute = jnp.maximum(offset + scale * salinity, 0)
    density = jax.vmap(_fitted_density)(terms, absolute, temperature)
    unfitted = (absolute > _SALTIEST) | (temperature < _COLDEST) | (temperature > _WARMEST)
    excess, count = density - density[0] - THRESHOLD, len(temperature)
    level, unsure, mixed = jnp.zeros(offset.shape, jnp.int32), unfitted[0], jnp.ones(offset.shape, bool)
    for below in range(1, count):
        level = jnp.where(mixed & jnp.isfinite(temperature[below]), below, level)
        unsure |= mixed & (unfitted[below] | (jnp.abs(excess[below]) < MARGIN))
        mixed &= ~(excess[below] >= 0)
    return level, unsure
