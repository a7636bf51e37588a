"""The plane in which coastline meshes are made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyproj
from jaxtyping import Float
from scipy.spatial import KDTree

from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM, lat_lon, wrapped

_MOST_SAMPLES = 20_000


@dataclass(frozen=True, eq=False)
class Stereographic:
    """A conformal map in kilometres of all the sphere but the point opposite its centre, so it has no seam."""

    lat: float
    lon: float

    @classmethod
    def around(cls, water: Points) -> Self:
        """With the missing point as far from the water as can be, which keeps the distortion least."""
        candidates = Points.everywhere(Grid.regular(4)).vectors
        wet = KDTree(water.vectors[:: len(water) // _MOST_SAMPLES + 1])
        lat, lon = lat_lon(-candidates[[wet.query(candidates)[0].argmax()]])
        return cls(round(lat[0], 6), round(wrapped(lon)[0], 6))

    @property
    def definition(self) -> str:
        return f"+proj=stere +lat_0={self.lat} +lon_0={self.lon} +R={EARTH_RADIUS_KM * 1000} +units=km"

    @cached_property
    def _projection(self) -> pyproj.Proj:
        return pyproj.Proj(self.definition)

    def project(self, lat: Float[np.ndarray, "*n"], lon: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n 2"]:
        return np.stack(self._projection(wrapped(lon), lat), axis=-1)

    def lat_lon(self, xy: Float[np.ndarray, "*n 2"]) -> tuple[Float[np.ndarray, "*n"], Float[np.ndarray, "*n"]]:
        lon, lat = self._projection(xy[..., 0], xy[..., 1], inverse=True)
        return lat, lon

    def scale(self, xy: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
        """Kilometres in the plane for each on the sphere."""
        return 1 + (xy**2).sum(axis=-1) / (2 * EARTH_RADIUS_KM) ** 2
