"""Particles that drift with the surface current, a day at a time."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from graphcast_ocean.geometry.grid import COORDINATE_TOLERANCE, Grid
from graphcast_ocean.geometry.sphere import wrapped

COUNT, _SEED = 10_000, 123
_HOURS = 24
# Particles move by sixty nautical miles a degree, while distances are measured at 111 km a degree.
_METRES_PER_DEGREE, _KM_PER_DEGREE = 60 * 1852.0, 111.0

Positions = Float[Array, "2 particle"]
"""Degrees north, and degrees east of the grid's first column. NaN once a particle has left the grid."""
Currents = Float[Array, "2 lat lon"]
_Stage = tuple[Positions, Positions, Positions]


class Particles:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        east = np.append(grid.lon, grid.lon[0] + 360) if grid.is_periodic else grid.lon
        axes = grid.lat, east - east[0]
        self._even = all(np.ptp(np.diff(axis)) < COORDINATE_TOLERANCE for axis in axes)
        self._axes = jax.device_put(tuple(axis.astype(np.float32) for axis in axes))

    def released(self, wet: Bool[np.ndarray, "lat lon"]) -> Positions:
        """OceanBench's own draw of cells, which runs from the south and from the date line."""
        order = np.argsort(wrapped(self.grid.lon + COORDINATE_TOLERANCE))
        rows, columns = np.nonzero(wet[:, order])
        area = np.cos(np.deg2rad(self.grid.lat[rows]))
        drawn = np.random.RandomState(_SEED).choice(len(rows), min(COUNT, len(rows)), False, area / area.sum())
        # In the order of the grid, neighbours read the same part of the current from the cache.
        cells = np.sort(drawn)
        return jnp.asarray(
            np.stack([self.grid.lat[rows[cells]], (self.grid.lon - self.grid.lon[0])[order[columns[cells]]]]),
            jnp.float32,
        )

    def a_day_later(self, positions: Positions, today: Currents, tomorrow: Currents) -> Positions:
        return _advected(positions, today, tomorrow, *self._axes, even=self._even)


def separation_km(forecast: Positions, truth: Positions) -> Float[np.ndarray, "particle"]:
    north, east = np.asarray(forecast, float) - np.asarray(truth, float)
    return _KM_PER_DEGREE * np.hypot(north, wrapped(east) * np.cos(np.deg2rad(np.asarray(truth)[0])))


@partial(jax.jit, static_argnames="even")
def _advected(
    positions: Positions,
    today: Currents,
    tomorrow: Currents,
    lat: Float[Array, "lat"],
    lon: Float[Array, "column"],
    even: bool,
) -> Positions:
    """Fourth-order Runge–Kutta by the hour. The current is linear in space and time, and zero on land."""
    width = today.shape[-1]
    periodic = len(lon) > width
    currents = jnp.nan_to_num(jnp.concatenate([today, tomorrow]).reshape(4, -1).T, posinf=0, neginf=0)

    def locate(degrees: Float[Array, "particle"], axis: Float[Array, "n"]) -> tuple[Array, Array]:
        """The cell, and the share of the way across it: NaN outside the axis."""
        last = len(axis) - 1
        index = (
            (degrees - axis[0]) * (last / (axis[-1] - axis[0]))
            if even
            else jnp.interp(degrees, axis, jnp.arange(last + 1))
        )
        cell = jnp.clip(index.astype(jnp.int32), 0, last - 1)
        return cell, jnp.where((degrees >= axis[0]) & (degrees <= axis[-1]), index - cell, jnp.nan)

    def degrees_an_hour(at: Positions, hour: Array) -> Positions:
        # `%` would take a quarter of the whole time.
        along = jnp.clip(at[1] - 360 * jnp.floor(at[1] / 360), 0, 360) if periodic else at[1]
        (row, up), (west, across) = locate(at[0], lat), locate(along, lon)
        east, up, across = jnp.where(west + 1 == width, 0, west + 1), up[:, None], across[:, None]
        south, north = (
            (1 - across) * currents.at[own * width + west].get(mode="promise_in_bounds")
            + across * currents.at[own * width + east].get(mode="promise_in_bounds")
            for own in (row, row + 1)
        )
        both_days = ((1 - up) * south + up * north).T * (3600 / _METRES_PER_DEGREE)
        u, v = both_days[:2] + (both_days[2:] - both_days[:2]) * hour / _HOURS
        return jnp.stack([v, u / jnp.cos(jnp.deg2rad(at[0]))])

    def stage(carry: _Stage, step: tuple[Array, Array, Array]) -> tuple[_Stage, None]:
        (at, slope, moved), (hour, ahead, weight) = carry, step
        slope = degrees_an_hour(at + ahead * slope, hour + ahead)
        return (at, slope, moved + weight * slope), None

    def an_hour_later(at: Positions, hour: Array) -> tuple[Positions, None]:
        stages = jnp.full(4, hour), jnp.array([0, 0.5, 0.5, 1]), jnp.array([1, 2, 2, 1]) / 6
        (_, _, moved), _ = jax.lax.scan(stage, (at, jnp.zeros_like(at), jnp.zeros_like(at)), stages)
        return at + moved, None

    return jax.lax.scan(an_hour_later, positions, jnp.arange(_HOURS, dtype=jnp.float32))[0]
