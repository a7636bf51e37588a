"""Values on a grid that can be read between its cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Shaped
from scipy import ndimage

from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.geometry.sphere import wrapped


@dataclass(frozen=True, eq=False)
class Raster:
    grid: Grid
    values: Shaped[np.ndarray, "lat lon"]
    outside: float | None = None
    """The value beyond the grid's open edges; by default that of the nearest cell."""

    @cached_property
    def padded(self) -> tuple[Float[np.ndarray, "lat+2"], Float[np.ndarray, "lon+2"], Shaped[np.ndarray, "..."]]:
        """Axes and values with one more cell on every side, which continue across the seam and the poles."""
        grid = self.grid
        lat, lon = (np.pad(axis, 1, mode="reflect", reflect_type="odd") for axis in (grid.lat, grid.lon))
        values = np.pad(self.values, 1, mode="edge")
        if grid.is_periodic:
            lon[[0, -1]], values[:, [0, -1]] = grid.lon[[-1, 0]] + [-360, 360], values[:, [-2, 1]]
        elif self.outside is not None:
            values[:, [0, -1]] = self.outside
        for row, reaches_pole in zip((0, -1), grid.reaches_poles, strict=True):
            if self.outside is not None and not reaches_pole:
                values[row] = self.outside
        return lat, lon, values

    def position(
        self, lat: Float[np.ndarray, "*n"], lon: Float[np.ndarray, "*n"]
    ) -> tuple[Float[np.ndarray, "*n"], Float[np.ndarray, "*n"]]:
        """Fractional row and column in the padded values."""
        rows, columns, _ = self.padded
        middle = (columns[0] + columns[-1]) / 2
        return (
            np.interp(lat, rows, np.arange(len(rows))),
            np.interp(middle + wrapped(lon - middle), columns, np.arange(len(columns))),
        )

    def at(self, lat: Float[np.ndarray, "*n"], lon: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        """Interpolated linearly."""
        return ndimage.map_coordinates(self.padded[2], self.position(lat, lon), float, order=1, mode="nearest")

    def nearest(self, lat: Float[np.ndarray, "*n"], lon: Float[np.ndarray, "*n"]) -> Shaped[np.ndarray, "*n"]:
        rows, columns = self.position(lat, lon)
        return self.padded[2][np.rint(rows).astype(int), np.rint(columns).astype(int)]
