"""Keeps the coastline meshes that training makes, since one takes longer than all else before the first step."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from graphcast_ocean.data.stores import digest, identity_of
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import cache_folder
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.parts import MapFile
from graphcast_ocean.mesh.recipe import MeshSettings
from graphcast_ocean.mesh.ugrid import load_mesh, save_mesh

# Raise it with any change that gives a recipe another mesh.
_METHOD_VERSION = 1


def cached_mesh(recipe: MeshSettings, points: Points) -> Mesh:
    if recipe.file or recipe.kind != "coastline":
        return recipe.build(points)
    described = recipe.model_dump_json(), [identity_of(str(file)) for file in _files(recipe)]
    name = digest(_METHOD_VERSION, *described, points.grid.lat, points.grid.lon, points.wet)
    path = cache_folder("meshes") / f"{name}.nc"
    with suppress(UserError):
        return load_mesh(path)
    mesh = recipe.build(points)
    # A cache that is full or read-only costs only time.
    with suppress(OSError):
        save_mesh(mesh, path)
    return mesh


def _files(recipe: MeshSettings) -> Iterator[Path]:
    """With those of the same stem, such as the one that holds a shapefile's coordinate system."""
    for source in (recipe.coast, recipe.bathymetry, *(field.raster for field in recipe.fields)):
        if isinstance(source, MapFile) and (path := Path(source.file)).exists():
            beside = (other for other in path.parent.iterdir() if other.stem == path.stem and other.is_file())
            yield from sorted({path, *beside})
