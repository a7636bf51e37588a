"""The size that triangles should have, in kilometres, as a map."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from jaxtyping import Float
from scipy import ndimage
from scipy.spatial import KDTree

from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM, KM_PER_DEGREE, arc_km, unit_vectors
from graphcast_ocean.geometry.water import along, coast_segments
from graphcast_ocean.mesh.coast import RELIEF_GRID
from graphcast_ocean.mesh.maps import read_map
from graphcast_ocean.mesh.parts import BathymetryFile, CoastFile, SizeField
from graphcast_ocean.mesh.regions import region_of

# In squares of the size: each node of a mesh of equilateral triangles has two of them to itself.
AREA_PER_NODE = np.sqrt(3) / 2
_MOST_CELLS = 3_000_000
# Along the edges of a file, where its last cells may stand in.
_MOST_WITHOUT_DEPTH = 0.05
_EARTH_ROTATION = 7.2921e-5
Map = Float[np.ndarray, "lat lon"]


def size_map(
    water: Points,
    largest: float,
    fields: Sequence[SizeField],
    bathymetry: BathymetryFile | CoastFile | None,
    scale: float = 1,
) -> Raster:
    """The least of `largest` and all the fields, times `scale`. Gradation is not yet limited."""
    smallest = scale * min([largest, *(size for field in fields for size in field.sizes)]) / KM_PER_DEGREE
    spacing = float(np.clip(water.grid.spacing, smallest / 4, smallest)) if fields else np.inf
    grid = Grid.covering(*water.grid.box, spacing, _MOST_CELLS)
    depth = cache(lambda: _depth(bathymetry, grid, water))
    sizes = np.full(grid.shape, largest)
    for field in fields:
        values = _criterion(field, grid, water, depth)
        sizes = np.minimum(
            sizes, np.where(np.isnan(values), max(field.sizes), np.interp(values, field.between, field.sizes))
        )
    # Values inland mean nothing, and would spread into the sea as gradation is limited.
    near_water = ndimage.maximum_filter(
        Raster(water.grid, water.wet).nearest(*grid.centres), 3, mode=("nearest", "wrap")
    )
    return Raster(grid, scale * np.where(near_water, sizes, sizes.max()))


def _criterion(field: SizeField, grid: Grid, water: Points, depth: Callable[[], Raster]) -> Map:
    if field.criterion == "coast_distance":
        return coast_distance(grid, water, field.between[1])
    if field.criterion == "rossby_radius":
        return rossby_radius(grid.centres[0], field.wave_speed)
    if field.raster:
        found = read_map(field.raster, "mesh.fields.raster", region_of(grid), grid.spacing)
        known = Raster(found.grid, np.isfinite(found.values).astype(float), 0).at(*grid.centres)
        if not known.any():
            raise UserError(f"mesh.fields.raster: {field.raster.file} has no value within {grid}.")
        return Raster(found.grid, np.nan_to_num(found.values), 0).at(*grid.centres) / np.where(known, known, np.nan)
    own, values = depth().grid, depth().values
    if field.criterion == "slope":
        values = np.hypot(*_gradient(own, values))
    elif field.criterion == "curvature":
        values = np.sqrt(sum(second**2 for first in _gradient(own, values) for second in _gradient(own, first)))
    values = Raster(own, values).at(*grid.centres)
    return np.sqrt(values) if field.criterion == "sqrt_depth" else values


def coast_distance(grid: Grid, water: Points, farthest_km: float) -> Map:
    """Zero on land, and exact up to `farthest_km`. The open edges of a region are no coast."""
    coast = KDTree(unit_vectors(*along(coast_segments(water, False), grid.spacing * KM_PER_DEGREE / 3)))
    lat, lon = grid.centres
    distance, wet = np.zeros(grid.shape), Raster(water.grid, water.wet).nearest(lat, lon)
    distance[wet] = arc_km(
        coast.query(unit_vectors(lat[wet], lon[wet]), distance_upper_bound=farthest_km / EARTH_RADIUS_KM)[0]
    )
    return distance


def rossby_radius(lat: Float[np.ndarray, "*n"], wave_speed: float) -> Float[np.ndarray, "*n"]:
    """In kilometres: c/|f| away from the equator, turning smoothly into √(c/2β) on it."""
    coriolis = 2 * _EARTH_ROTATION * np.sin(np.deg2rad(lat))
    beta = 2 * _EARTH_ROTATION * np.cos(np.deg2rad(lat)) / (1000 * EARTH_RADIUS_KM)
    return wave_speed / np.sqrt(coriolis**2 + 2 * beta * wave_speed) / 1000


def _depth(source: BathymetryFile | CoastFile | None, grid: Grid, water: Points) -> Raster:
    if source is None:
        return Raster(RELIEF_GRID, ocean_depth(RELIEF_GRID))
    found = read_map(source, "mesh.bathymetry", region_of(grid), grid.spacing)
    if (beyond := np.mean(found.grid.cells_at(water.lat, water.lon) < 0)) > _MOST_WITHOUT_DEPTH:
        raise UserError(
            f"mesh.bathymetry: {source.file} has {found.grid}, which leaves out {beyond:.0%} of the water.\n"
            "Give a wider file, or a smaller mesh.region."
        )
    return Raster(found.grid, np.nan_to_num(found.values * (-1 if source.holds == "elevation" else 1)).clip(0))


def _gradient(grid: Grid, values: Map) -> tuple[Map, Map]:
    """Northward and eastward, for each kilometre."""
    lat, lon, padded = Raster(grid, values).padded
    north, east = (change[1:-1, 1:-1] / KM_PER_DEGREE for change in np.gradient(padded, lat, lon))
    # At a pole cells have no width, and the least noise would be a cliff.
    return north, east / np.cos(np.deg2rad(grid.lat)).clip(0.05)[:, None]


def graded(sizes: Raster, gradation: float) -> Raster:
    """The largest map under `sizes` that grows by no more than `gradation` from each cell to its neighbours."""
    grid, values = sizes.grid, sizes.values.copy()
    north = gradation * KM_PER_DEGREE * (grid.lat[1] - grid.lat[0])
    east = gradation * KM_PER_DEGREE * (grid.lon[1] - grid.lon[0]) * np.cos(np.deg2rad(grid.lat))
    is_periodic, columns = grid.is_periodic, len(grid.lon)
    # A periodic row is laid out twice, so that every cell sees every other from both sides.
    steps = np.arange(columns * (1 + is_periodic))
    sweep = [*range(len(grid.lat)), *reversed(range(len(grid.lat)))] * 2
    for previous, row in zip([0, *sweep], sweep, strict=False):
        beside = ndimage.minimum_filter1d(values[previous], 3, mode="wrap" if is_periodic else "nearest")
        line = np.minimum(values[row], np.minimum(values[previous] + north, beside + np.hypot(north, east[row])))
        line, rise = np.resize(line, len(steps)), east[row] * steps
        eastward = np.minimum.accumulate(line - rise) + rise
        westward = np.minimum.accumulate((line + rise)[::-1])[::-1] - rise
        values[row] = np.minimum(eastward[-columns:], westward[:columns])
    return Raster(grid, values)


def expected_nodes(water: Points, sizes: Raster) -> float:
    rows, columns = np.nonzero(water.wet)
    local = sizes.at(water.grid.lat[rows], water.grid.lon[columns])
    return float((water.grid.cell_area()[water.wet] * EARTH_RADIUS_KM**2 / (AREA_PER_NODE * local**2)).sum())
