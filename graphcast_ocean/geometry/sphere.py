"""Points on the unit sphere. Angles are in degrees."""

import numpy as np
from jaxtyping import Float, Int

EARTH_RADIUS_KM = 6371.0
KM_PER_DEGREE = EARTH_RADIUS_KM * np.pi / 180


def unit_vectors(lat: Float[np.ndarray, "*n"], lon: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n 3"]:
    lat, lon = np.deg2rad(lat), np.deg2rad(lon)
    cos_lat = np.cos(lat)
    return np.stack(np.broadcast_arrays(cos_lat * np.cos(lon), cos_lat * np.sin(lon), np.sin(lat)), axis=-1)


def lat_lon(vectors: Float[np.ndarray, "n 3"]) -> tuple[Float[np.ndarray, "n"], Float[np.ndarray, "n"]]:
    x, y, z = vectors.T
    return np.rad2deg(np.arctan2(z, np.hypot(x, y))), np.rad2deg(np.arctan2(y, x)) % 360


def normalised(vectors: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def distance_km(first: Float[np.ndarray, "*n 3"], second: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n"]:
    difference = first - second
    return arc_km(np.sqrt(np.einsum("...x,...x->...", difference, difference)))


def arc_km(chord: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
    """The length on the Earth of the arc over a chord of the unit sphere."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / 2, 1))


def wrapped(degrees: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
    """The same angle between −180 and 180."""
    return (degrees + 180) % 360 - 180


def z_order(rows: Int[np.ndarray, "n"], columns: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    """The order in which a Z-shaped space-filling curve visits the given cells."""
    values = np.arange(max(rows.max(), columns.max()) + 1)
    spaced = np.zeros_like(values)
    for bit in range(len(values).bit_length()):
        spaced |= (values >> bit & 1) << 2 * bit
    return np.argsort(spaced[rows] << 1 | spaced[columns], kind="stable")
