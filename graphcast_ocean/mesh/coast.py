"""The water to be meshed: where it comes from, the straits that are opened in it, and the basins left out."""

from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np
from jaxtyping import Bool, Float

from graphcast_ocean.console import log
from graphcast_ocean.data.sources import Region
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Grid, Points, match_coordinates
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM, KM_PER_DEGREE, distance_km, unit_vectors, wrapped
from graphcast_ocean.geometry.water import regions
from graphcast_ocean.mesh.maps import is_marked, read_map
from graphcast_ocean.mesh.parts import CoastFile, Position, Strait
from graphcast_ocean.mesh.regions import region_of, thinned

RELIEF_GRID = Grid.regular(0.25)
_CELLS_PER_SIZE = 3
# Of the local size. A channel twice this wide takes one row of well-shaped triangles.
_STRAIT_HALF_WIDTH = 0.4


def find_water(
    coast: str | CoastFile | None, region: Region | None, data: Points | None, sizes: Sequence[float], nodes: int | None
) -> Points:
    """A file is read as finely as the smallest of `sizes` calls for, once they are scaled to give `nodes`."""
    if coast == "data" and data is None:
        raise UserError('mesh.coast = "data" needs a data set. Give --data, or use the recipe in an experiment.')
    if data is not None and coast in (None, "data"):
        grid = thinned(data.grid, region)
        cells = np.ix_(match_coordinates(grid.lat, data.grid.lat), match_coordinates(grid.lon, data.grid.lon))
        water = Points(grid, data.wet[cells]) if region else data
    else:
        region = region or (None if data is None or data.grid.is_global else region_of(data.grid))
        smallest_km = min(sizes, default=np.inf)
        if nodes:
            box = Grid.covering(region.lat, region.lon, 1, 100) if region else RELIEF_GRID
            spread = max(sizes) / min(sizes) if sizes else 1
            smallest_km = EARTH_RADIUS_KM * np.sqrt(box.cell_area().sum() / nodes) / np.sqrt(spread)
        if isinstance(coast, CoastFile):
            water = _read_coast(coast, region, min(smallest_km / _CELLS_PER_SIZE / KM_PER_DEGREE, RELIEF_GRID.spacing))
        else:
            grid = thinned(RELIEF_GRID, region)
            water = Points(grid, ocean_depth(grid) > 0)
    if not water.wet.any():
        raise UserError(f"The recipe leaves no water in {water.grid}.\nCheck mesh.region and mesh.coast.")
    return water


def _read_coast(coast: CoastFile, region: Region | None, spacing: float) -> Points:
    found = read_map(coast, "mesh.coast", region, spacing, closed=coast.holds == "ocean")
    if coast.holds in ("elevation", "depth"):
        return Points(found.grid, found.values < 0 if coast.holds == "elevation" else found.values > 0)
    return Points(found.grid, is_marked(found.values) == (coast.holds == "ocean"))


def passable(water: Points, straits: Sequence[Strait]) -> list[Strait]:
    """Each strait from its first position by the water to its last. The rest would only be a dent in the coast."""
    grid, found = water.grid, []
    for strait in straits:
        by_water = np.array([_near(grid, *at, grid.spacing * KM_PER_DEGREE)[water.wet].any() for at in strait.path])
        is_kept = np.maximum.accumulate(by_water) & np.maximum.accumulate(by_water[::-1])[::-1]
        if is_kept.sum() > 1:
            found.append(strait.replace(path=tuple(compress(strait.path, is_kept))))
        if dry := list(compress(strait.path, ~is_kept & (grid.cells_at(*np.array(strait.path).T) >= 0))):
            log.warning(
                f'The strait "{strait.name}" is not opened as far as {list(dry[0])}: the coast has no sea there.'
            )
    return found


def with_straits(water: Points, straits: Sequence[Strait], sizes: Raster | None = None) -> Points:
    """Each strait as a channel of single cells, or with `sizes` as one that is wide enough for triangles."""
    grid, wet, cell_km = water.grid, water.wet.copy(), water.grid.spacing * KM_PER_DEGREE
    for strait in straits:
        lat, lon = _course(strait.path, cell_km / 8)
        cells = grid.cells_at(lat, lon)
        rows, columns = np.divmod(cells[cells >= 0], len(grid.lon))
        # The second assignment fills in a corner wherever the course steps diagonally.
        wet[rows, columns] = wet[rows[1:], columns[:-1]] = True
        for end in (0, -1):
            if cells[end] >= 0 and not water.wet.flat[cells[end]]:
                _open_around(grid, wet, lat[end], lon[end], cell_km)
        if sizes:
            for position in zip(lat[::2], lon[::2], _STRAIT_HALF_WIDTH * sizes.at(lat, lon)[::2], strict=True):
                _open_around(grid, wet, position[0], position[1], position[2] + cell_km / 4)
    return Points(grid, wet)


def _course(path: Sequence[Position], step_km: float) -> tuple[Float[np.ndarray, "n"], Float[np.ndarray, "n"]]:
    import pyproj

    sphere, course = pyproj.Geod(a=EARTH_RADIUS_KM, b=EARTH_RADIUS_KM), []
    for start, end in pairwise(path):
        ends = (*start[::-1], *end[::-1])
        course += sphere.npts(*ends, int(sphere.inv(*ends)[2] / step_km) + 2, initial_idx=0, terminus_idx=0)
    lon, lat = np.array(course).T
    return lat, lon


def _open_around(grid: Grid, wet: Bool[np.ndarray, "lat lon"], lat: float, lon: float, radius_km: float) -> None:
    degrees = radius_km / KM_PER_DEGREE
    rows = np.flatnonzero(np.abs(grid.lat - lat) <= degrees)
    columns = np.flatnonzero(np.abs(wrapped(grid.lon - lon)) * np.cos(np.deg2rad(abs(lat) + degrees)) <= degrees)
    centres = unit_vectors(grid.lat[rows, None], grid.lon[columns])
    wet[np.ix_(rows, columns)] |= distance_km(centres, unit_vectors(np.array(lat), np.array(lon))) <= radius_km


def _near(grid: Grid, lat: float, lon: float, radius_km: float) -> Bool[np.ndarray, "lat lon"]:
    near = np.zeros(grid.shape, bool)
    _open_around(grid, near, lat, lon, radius_km)
    return near


def only_seas(water: Points, seas: Sequence[Position]) -> Points:
    if not seas:
        return water
    basins = regions(water.grid, water.wet)
    chosen = Raster(water.grid, basins, 0).nearest(*np.array(seas).T)
    if not chosen.all():
        raise UserError(f"mesh.seas: there is no water at latitude and longitude {list(seas[int(chosen.argmin())])}.")
    return Points(water.grid, np.isin(basins, chosen))


def without_small_basins(
    water: Points, seas: Sequence[Position], smallest_km2: float
) -> tuple[Points, Float[np.ndarray, "basin lat_lon_area"]]:
    """The basins to mesh, and a position in each of the others with its area."""
    grid, basins = water.grid, regions(water.grid, water.wet)
    areas = np.bincount(basins.ravel(), grid.cell_area().ravel()) * EARTH_RADIUS_KM**2
    kept = only_seas(water, seas).wet & (areas[basins] >= smallest_km2)
    if not kept.any():
        raise UserError(
            f"The recipe leaves no water: every basin is under {smallest_km2:,.0f} km².\n"
            "Lower mesh.size, or mesh.smallest_basin."
        )
    cells = np.flatnonzero(water.wet & ~kept)
    cells = cells[np.argsort(basins.ravel()[cells], kind="stable")]
    labels, first, counts = np.unique(basins.ravel()[cells], return_index=True, return_counts=True)
    rows, columns = np.divmod(cells[first + counts // 2], len(grid.lon))
    left_out = np.stack([grid.lat[rows], wrapped(grid.lon[columns]), areas[labels]], axis=1)
    return Points(grid, kept), left_out[np.argsort(-areas[labels], kind="stable")]
