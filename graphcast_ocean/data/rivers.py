"""River discharge is given on land cells, which a model of wet points never sees. This moves it to the sea."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage, sparse
from scipy.spatial import KDTree

from graphcast_ocean.data.field import ONLY, Field, Index
from graphcast_ocean.geometry.grid import Grid, Points, match_coordinates

AT_SEA = "discharge_moved_to_sea"
"""The attribute that marks a field whose discharge is on wet points already."""
# Cells by which two products' coasts may differ.
_COAST_SLACK = 2


class RiverMouths:
    """Discharge grows downstream, so only cells on the coast count; each goes whole to its nearest wet point."""

    def __init__(self, field: Field, points: Points) -> None:
        # Regridding would average the discharge of mouths with that of their own upper courses.
        self.field = field.native or field
        grid = Grid.from_coordinates(self.field.lat, self.field.lon)
        rows = match_coordinates(grid.lat, self.field.lat)
        columns = match_coordinates(grid.lon, self.field.lon)
        has_value = np.isfinite(self.field.read(ONLY, ONLY, rows, columns)[0, 0])
        lat, lon = (axis.ravel() for axis in np.meshgrid(grid.lat.clip(-89.999, 89.999), grid.lon, indexing="ij"))
        cells = points.grid.cells_at(lat, lon).reshape(grid.shape)
        sea = (cells >= 0) & points.wet.ravel()[cells]
        land = (cells >= 0) & ~sea
        if land.any() and has_value[land].mean() > 0.5 > has_value[sea].mean():
            # The field has values all over its land and none at sea, so it shows its own coast.
            sea = ~has_value & _widened(sea, _COAST_SLACK, grid)
        mouths = Points(grid, has_value & _widened(sea, 1, grid))
        self.rows, self.columns = rows, columns
        self.cells = mouths.cells if mouths.wet.any() else np.zeros(0, int)
        nearest = KDTree(points.vectors).query(mouths.vectors)[1] if self.cells.size else self.cells
        self.to_sea = sparse.csr_array(
            (np.ones(len(nearest)), (nearest, np.arange(len(nearest)))), shape=(len(points), len(nearest))
        )

    def __call__(self, frames: Index, out: Float[np.ndarray, "time 1 point"]) -> None:
        discharge = self.field.read(frames, ONLY, self.rows, self.columns).reshape(len(frames), -1)
        out[:, 0] = (self.to_sea @ discharge[:, self.cells].T).T


def _widened(mask: np.ndarray, cells: int, grid: Grid) -> np.ndarray:
    return ndimage.maximum_filter(mask, 2 * cells + 1, mode=("constant", "wrap" if grid.is_periodic else "constant"))
