"""Between packed wet points and the latitude–longitude grid, differentiably and by gathers alone."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.graph.tables import PADDING, RowTable, row_table
from graphcast_ocean.networks.messages import collect, spread


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Raster:
    wet: Bool[Array, "lat lon"]
    lat: Float[Array, "lat"]
    lon: Float[Array, "lon"]
    """In degrees, both ascending."""
    cells: RowTable
    """From cells to their points."""
    is_periodic: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, points: Points) -> Self:
        grid, owners = points.grid, points.unpack(np.arange(len(points)), land=PADDING).ravel()
        arrays: Any = points.wet, grid.lat, grid.lon, row_table(owners, len(points)), grid.is_periodic
        return cls(*arrays)

    def to_grid(self, values: Float[Array, "..."], axis: int = -2) -> Float[Array, "..."]:
        """The points along `axis` become latitude and longitude, with zeros on land."""
        axis %= values.ndim
        cells = jnp.moveaxis(spread(jnp.moveaxis(values, axis, 0), self.cells), 0, axis)
        return cells.reshape(*values.shape[:axis], *self.wet.shape, *values.shape[axis + 1 :])

    def to_points(self, maps: Float[Array, "*n lat lon channel"]) -> Float[Array, "*n point channel"]:
        cells = jnp.moveaxis(jax.lax.collapse(maps, maps.ndim - 3, maps.ndim - 1), -2, 0)
        return jnp.moveaxis(collect(cells, self.cells), 0, -2)
