"""The `[mesh]` table."""

from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.mesh.icosahedral import MEAN_SIDE, icosahedral_mesh
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.ugrid import load_mesh
from graphcast_ocean.settings import Location, Settings

# GraphCast has a mesh side of 4.3 cells at 0.25° and of 2.2 cells at 1°.
_CELLS_PER_SIDE = 3.1


class MeshSettings(Settings):
    kind: Literal["icosahedral"] = "icosahedral"
    refinement: Annotated[int, Field(ge=0, le=16)] | None = None
    masked: bool = True
    """Keep only the part of the sphere that has wet points."""
    file: Location | None = None
    """A saved mesh, in place of a recipe."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.file and self.refinement is not None:
            raise ValueError("give either file or refinement")
        return self

    def resolved(self, points: Points) -> Self:
        if self.file:
            return self
        return self.with_defaults(refinement=max(1, round(np.log2(MEAN_SIDE / _CELLS_PER_SIDE / points.grid.spacing))))

    def build(self, points: Points) -> Mesh:
        if self.file:
            return load_mesh(Path(self.file))
        whole = not self.masked or (points.wet.all() and points.grid.is_global)
        return icosahedral_mesh(self.resolved(points).refinement or 0, None if whole else points)
