"""From a mask to polygons in the plane whose sides have the size of the mesh."""

import math
from collections.abc import Callable

import numpy as np
import shapely
from jaxtyping import Float, Int, Shaped
from scipy.spatial import Delaunay

from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM, distance_km, lat_lon, normalised, unit_vectors
from graphcast_ocean.geometry.stereographic import Stereographic
from graphcast_ocean.geometry.water import along, coast_segments, inside_coast, regions

# All in units of the local size, or of its square.
_SMALLEST_ISLAND = 0.4
_NARROWEST_WATER = 0.6
_SMALLEST_PIECE = 0.3
_SPECK = 0.05
_SAMPLE_SPACING = 0.2
PlaneSize = Callable[[Float[np.ndarray, "n 2"]], Float[np.ndarray, "n"]]
"""The size in the plane at each position in it."""


def without_small_islands(water: Points, sizes: Raster) -> Points:
    """Land that separates two waters is never an island, however small."""
    grid, dry = water.grid, ~water.wet
    land, (rows, columns) = regions(grid, dry, corners=True), np.nonzero(dry)
    triangles = grid.cell_area()[dry] * (EARTH_RADIUS_KM / sizes.at(grid.lat[rows], grid.lon[columns])) ** 2
    is_small = np.bincount(land[dry], triangles, minlength=1) < _SMALLEST_ISLAND
    # An island has one basin round it, so flooding it joins nothing; the land at a region's edge may have two.
    for row, reaches_pole in zip((0, -1), grid.reaches_poles, strict=True):
        is_small[land[row]] &= reaches_pole
    is_small[land[:, [0, -1]]] &= grid.is_periodic
    return Points(grid, water.wet | is_small[land])


def outline(water: Points, sizes: Raster, plane: Stereographic, size: PlaneSize) -> list[shapely.Polygon]:
    """The pieces of water that are wide enough for triangles."""
    if inside_coast(water, np.array([-plane.lat]), np.array([plane.lon + 180])).all():
        raise UserError(
            'The coast has next to no land at this size. Use mesh.kind = "icosahedral", or set mesh.region.'
        )
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(_wide_water(water, sizes, plane))]
    rings = [ring[_evenly_spaced(ring, size(ring))] for ring in rings]
    rings = [ring for ring in rings if len(ring) >= 3 and shapely.Polygon(ring).area > _SPECK * size(ring[:1])[0] ** 2]
    if not rings:
        return []
    # Where the chords from the two sides of an isthmus cross, the overlap is inside twice and so counts as land.
    # The water then touches itself in two points, which shrinking it by a hair turns into land as well.
    whole = shapely.make_valid(shapely.Polygon(rings[0], rings[1:]), method="linework")
    hair = 1e-3 * sizes.values.min()
    pieces = shapely.get_parts(shapely.buffer(whole, -hair, join_style="mitre", mitre_limit=1000))
    pieces = pieces[~shapely.is_empty(pieces)]
    local = size(shapely.get_coordinates(shapely.point_on_surface(pieces)))
    return [_with_even_sides(piece, size) for piece in pieces[shapely.area(pieces) > _SMALLEST_PIECE * local**2]]


def _wide_water(water: Points, sizes: Raster, plane: Stereographic) -> Shaped[np.ndarray, "polygon"]:
    """Polygons of the water without its narrow inlets and channels.

    The circle round a Delaunay triangle of points on the coast holds no other, so it measures the water's width.
    """
    segments = coast_segments(water, open_edges=True)
    lat, lon = along(segments, _SAMPLE_SPACING * sizes.at(*segments[:, 0].T))
    # Very many points of a grid lie on one circle, which makes the triangulation slow and ambiguous.
    jitter = np.random.default_rng(0).normal(0, 1e-7 * sizes.values.min(), (2, len(lat)))
    lat, lon = (lat + jitter[0]).clip(-90, 90), lon + jitter[1]
    xy = plane.project(lat, lon)
    triangles = Delaunay(xy).simplices
    first, second, third = unit_vectors(lat, lon)[triangles.T]
    centres = normalised(np.cross(second - first, third - first))
    is_wide = 2 * distance_km(centres, first) >= _NARROWEST_WATER * sizes.at(lat, lon)[triangles].min(axis=1)
    kept = triangles[is_wide & inside_coast(water, *lat_lon(centres))]
    return shapely.get_parts(shapely.coverage_union_all(shapely.polygons(xy[kept])))


def _evenly_spaced(ring: Float[np.ndarray, "n 2"], sizes: Float[np.ndarray, "n"]) -> Int[np.ndarray, "vertex"]:
    """Vertices a size apart as the crow flies: by length along a ragged coast they would bunch."""
    positions, local, chosen = ring.tolist(), sizes.tolist(), [0]
    for index in range(1, len(ring) - 1):
        last = chosen[-1]
        if math.dist(positions[index], positions[last]) >= (1 - _SAMPLE_SPACING / 2) * (local[index] + local[last]) / 2:
            chosen.append(index)
    if len(chosen) > 3 and math.dist(positions[chosen[-1]], positions[0]) < local[0] / 2:
        chosen.pop()
    # The side that closes the ring has whatever length is left, and shares the difference with those before it.
    chosen.append(len(ring) - 1)
    for place in range(len(chosen) - 2, max(len(chosen) - 5, 2), -1):
        before, after = chosen[place - 1], chosen[place + 1]
        gaps = np.linalg.norm(ring[before + 1 : after, None] - ring[[before, after]], axis=-1)
        chosen[place] = before + 1 + int((gaps.min(axis=1) - np.ptp(gaps, axis=1)).argmax())
    return np.array(chosen[:-1])


def _with_even_sides(piece: shapely.Polygon, size: PlaneSize) -> shapely.Polygon:
    """Puts back the vertices that shrinking takes out of a straight coast."""

    def divided(ring: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "m 2"]:
        parts = np.linalg.norm(np.diff(ring, axis=0), axis=1) / size((ring[1:] + ring[:-1]) / 2)
        before = np.concatenate([[0], np.cumsum(np.rint(parts).clip(1))])
        return np.stack([np.interp(np.arange(before[-1]), before, axis) for axis in ring.T], axis=1)

    shell, *holes = (divided(shapely.get_coordinates(ring)) for ring in shapely.get_rings(piece))
    return shapely.Polygon(shell, holes)
