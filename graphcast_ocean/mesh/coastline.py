"""Coastline meshes: triangulated in a stereographic plane, and mapped back to the sphere."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from graphcast_ocean.console import log
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM, unit_vectors
from graphcast_ocean.geometry.stereographic import Stereographic
from graphcast_ocean.mesh.cleanup import cleaned
from graphcast_ocean.mesh.coast import only_seas, passable, with_straits, without_small_basins
from graphcast_ocean.mesh.cover import with_narrows
from graphcast_ocean.mesh.mesh import Mesh, check_node_count, compact_mesh
from graphcast_ocean.mesh.outline import outline, without_small_islands
from graphcast_ocean.mesh.parts import CoastFile, Strait
from graphcast_ocean.mesh.quality import describe_basins
from graphcast_ocean.mesh.sizes import AREA_PER_NODE, expected_nodes, graded, size_map
from graphcast_ocean.mesh.triangulators import TRIANGULATORS

if TYPE_CHECKING:
    from graphcast_ocean.mesh.recipe import MeshSettings

_NODE_TOLERANCE, _ATTEMPTS = 0.02, 5


def coastline_mesh(recipe: "MeshSettings", water: Points) -> Mesh:
    """Without long-range edges. `recipe` must be resolved."""
    straits = passable(water, recipe.straits)
    water = with_straits(water, straits)
    meshed = only_seas(water, recipe.seas)
    has_depths = isinstance(recipe.coast, CoastFile) and recipe.coast.holds in ("elevation", "depth")
    bathymetry = recipe.bathymetry or (recipe.coast if isinstance(recipe.coast, CoastFile) and has_depths else None)
    largest = recipe.size or max((size for field in recipe.fields for size in field.sizes), default=100.0)
    area = meshed.grid.cell_area()[meshed.wet].sum() * EARTH_RADIUS_KM**2
    fewest = area / largest / largest / AREA_PER_NODE
    if not recipe.nodes:
        # Fields only add to these, so such a recipe is refused before they are computed.
        check_node_count(fewest, f"A size of {largest:g} km or less")
    wanted = size_map(meshed, largest, recipe.fields, bathymetry, np.sqrt(fewest / recipe.nodes) if recipe.nodes else 1)
    if recipe.nodes:
        mesh = _with_node_count(recipe, water, straits, wanted, meshed)
    else:
        sizes = graded(wanted, recipe.gradation)
        check_node_count(expected_nodes(meshed, sizes), "The sizes of mesh.fields")
        mesh = _mesh(recipe, water, straits, sizes)
    if len(mesh.left_out):
        reason = (
            "outside mesh.seas or " * bool(recipe.seas) + f"under {_smallest_basin(recipe, mesh.sizes.min()):,.0f} km²"
        )
        log.info(f"Basins without triangles, being {reason}: {describe_basins(mesh.left_out, 5)}.")
    return mesh


def _smallest_basin(recipe: "MeshSettings", smallest_size: float) -> float:
    return smallest_size**2 if recipe.smallest_basin is None else recipe.smallest_basin


def _with_node_count(
    recipe: "MeshSettings", water: Points, straits: list[Strait], wanted: Raster, meshed: Points
) -> Mesh:
    """The coast adds nodes that no formula foresees, so each mesh corrects the estimate for the next."""
    nodes, scale, excess, attempts = recipe.nodes or 0, 1.0, 1.0, []
    for _ in range(_ATTEMPTS):
        for _ in range(4):
            sizes = graded(Raster(wanted.grid, scale * wanted.values), recipe.gradation)
            expected = expected_nodes(meshed, sizes)
            scale *= np.sqrt(excess * expected / nodes)
        attempts.append(_mesh(recipe, water, straits, sizes))
        if abs(len(attempts[-1]) / nodes - 1) <= _NODE_TOLERANCE:
            break
        excess = len(attempts[-1]) / expected
    return min(attempts, key=lambda mesh: abs(len(mesh) - nodes))


def _mesh(recipe: "MeshSettings", water: Points, straits: list[Strait], sizes: Raster) -> Mesh:
    smallest_basin = _smallest_basin(recipe, sizes.values.min())
    water, left_out = without_small_basins(with_straits(water, straits, sizes), recipe.seas, smallest_basin)
    smooth = without_small_islands(water, sizes)
    plane = Stereographic.around(smooth)

    def size(xy: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n"]:
        return sizes.at(*plane.lat_lon(xy)) * plane.scale(xy)

    pieces = outline(smooth, sizes, plane, size)
    if not pieces:
        raise UserError(f"No water is wide enough for triangles of {sizes.values.min():,.0f} km. Lower mesh.size.")
    xy, faces = TRIANGULATORS[recipe.triangulator](pieces, size, plane)
    first, second, third = xy[faces.T]
    is_clockwise = np.linalg.det(np.stack([second - first, third - first], axis=1)) < 0
    vectors, faces = cleaned(unit_vectors(*plane.lat_lon(xy)), np.where(is_clockwise[:, None], faces[:, ::-1], faces))
    mesh = compact_mesh(vectors, faces, np.empty((0, 2), int))
    return with_narrows(replace(mesh, kind="coastline", sizes=sizes.at(mesh.lat, mesh.lon), left_out=left_out), water)
