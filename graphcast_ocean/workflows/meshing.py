"""`mesh`: from a recipe to a mesh file."""

import os
from pathlib import Path

from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.recipe import MeshSettings
from graphcast_ocean.mesh.ugrid import save_mesh
from graphcast_ocean.settings import read_toml


def make_mesh(recipe: str | os.PathLike[str], out: str | os.PathLike[str]) -> Mesh:
    settings, grid = MeshSettings.parse(read_toml(Path(recipe)), Path(recipe).parent), Grid.regular(0.25)
    mesh = settings.build(Points(grid, ocean_depth(grid) > 0))
    save_mesh(mesh, Path(out))
    return mesh
