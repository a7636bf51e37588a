"""Random fields on the wet points, with unit variance. A point's value does not depend on how points are split."""

from itertools import product
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.parallel.collectives import own_indices

NoiseKind = Literal["gaussian", "perlin"]
Seeds = UInt32[Array, "batch 2"]
"""The data of one random key for each sample."""

# The coarsest Perlin lattice has this many cells across the domain: 14° each on the globe.
_CELLS_ACROSS = 8
_AMPLITUDES = (1.0, 0.5, 0.25)
_GRADIENTS = 1024
_PRIMES = np.array([2654435761, 2246822519, 3266489917], np.uint32)


def keys_of(seeds: Seeds) -> Array:
    return jax.random.wrap_key_data(seeds, impl="threefry2x32")


def lattice_positions(points: Points) -> Float[np.ndarray, "3 point"]:
    """In three dimensions, so that the noise knows of neither the date line nor the poles."""
    vectors = points.vectors - points.vectors.mean(axis=0)
    return (vectors.T * _CELLS_ACROSS / max(np.ptp(vectors, axis=0).max(), 1e-9)).astype(np.float32)


def random_field(
    kind: NoiseKind, key: Array, channels: int, positions: Float[Array, "3 point"]
) -> Float[Array, "channel point"]:
    if kind == "gaussian":
        numbers = own_indices(positions.shape[1])
        return jax.vmap(lambda number: jax.random.normal(jax.random.fold_in(key, number), (channels,)))(numbers).T
    octaves = [
        amplitude * _perlin(jax.random.fold_in(key, octave), channels, positions.T * 2**octave)
        for octave, amplitude in enumerate(_AMPLITUDES)
    ]
    return sum(octaves[1:], octaves[0]).T / np.sqrt(_perlin_variance() * np.square(_AMPLITUDES).sum())


def _perlin(key: Array, channels: int, positions: Float[Array, "point 3"]) -> Float[Array, "point channel"]:
    slopes, shift = jax.random.split(key)
    gradients = jax.random.normal(slopes, (3, _GRADIENTS, channels))
    # The noise is zero on the lattice, so the lattice must not stay in one place.
    cell, inside = jnp.divmod(positions + jax.random.uniform(shift, (3,)), 1)

    def from_corner(corner: Array) -> Array:
        mixed = ((cell + corner).astype(jnp.int32).astype(jnp.uint32) * _PRIMES).sum(axis=-1)
        index, offset = ((mixed ^ (mixed >> 15)) * _PRIMES[1] >> 13) % _GRADIENTS, inside - corner
        return _fade(1 - jnp.abs(offset)).prod(axis=-1)[:, None] * (gradients[:, index] * offset.T[..., None]).sum(0)

    corners = jnp.array(list(product((0, 1), repeat=3)), np.float32)
    nothing = jnp.zeros((len(positions), channels))
    return jax.lax.scan(lambda total, corner: (total + from_corner(corner), None), nothing, corners)[0]


def _fade(nearness: Array | np.ndarray) -> Array | np.ndarray:
    return nearness**3 * (10 + nearness * (6 * nearness - 15))


def _perlin_variance() -> float:
    """Of one octave, over all places in a cell."""
    offset = (np.arange(1000) + 0.5) / 1000
    weight = _fade(1 - offset) ** 2
    return float(3 * (2 * weight * offset**2).mean() * (2 * weight).mean() ** 2)
