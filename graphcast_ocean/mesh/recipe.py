"""The `[mesh]` table. Libraries that only some recipes need are imported when such a recipe is built."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from graphcast_ocean.data.sources import Region
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.sphere import KM_PER_DEGREE
from graphcast_ocean.mesh.cover import fitted
from graphcast_ocean.mesh.icosahedral import MEAN_SIDE, icosahedral_mesh
from graphcast_ocean.mesh.levels import long_range_edges
from graphcast_ocean.mesh.mesh import NODE_LIMIT, Mesh
from graphcast_ocean.mesh.parts import AnyStrait, BathymetryFile, CoastFile, Position, SizeField
from graphcast_ocean.mesh.ugrid import is_saved_mesh
from graphcast_ocean.settings import Location, Settings, as_list

# GraphCast has a mesh side of 4.3 cells at 0.25° and of 2.2 cells at 1°.
_CELLS_PER_SIDE = 3.1
# Coarser triangles do not fit between the continents.
_LARGEST_DEFAULT_KM = 1500
_OF_COASTLINES = {"size", "fields", "nodes", "gradation", "bathymetry", "straits", "smallest_basin", "triangulator"}
_APPLICABLE = {
    "icosahedral": {"refinement", "masked", "coast", "region", "seas"},
    "coastline": {*_OF_COASTLINES, "coast", "region", "seas"},
    "file": {"file", "crs"},
}


class MeshSettings(Settings):
    """A recipe. Sizes are in kilometres, and positions are `[latitude, longitude]`."""

    kind: Literal["icosahedral", "coastline"] = "icosahedral"
    """GraphCast's multi-mesh, or triangles that follow the coast. Default: `icosahedral`; `coastline` once one of its
    own keys is given."""
    refinement: Annotated[int, Field(ge=0, le=16)] | None = None
    """Icosahedral: sides are about 7,700 km ÷ 2^refinement. Default: a side of about three grid cells."""
    masked: bool = True
    """Icosahedral: keep only nodes connected to a wet point, and the triangles that touch them."""
    file: Location | None = None
    """A saved mesh, or anybody's in UGRID or Gmsh format, in place of a recipe."""
    crs: str | None = None
    """Of that file, if it is in a plane and does not say which."""
    coast: Literal["data", "relief"] | CoastFile | None = None
    """The data's own mask, the built-in relief, or a file. Default: `data` with a data set, else `relief`."""
    region: Region | None = None
    """Mesh only this box. Its edges are open, and count as no coast. Default: that of regional data, else the
    coast file's; for land polygons in degrees, the globe."""
    seas: tuple[Position, ...] = ()
    """Mesh only the basins that hold these positions. Default: all."""
    size: PositiveFloat | None = None
    """Coastline: the uniform size, or with `fields` the largest. Default: about three grid cells, at most 1,500."""
    fields: Annotated[tuple[SizeField, ...], BeforeValidator(as_list)] = ()
    """Coastline: the size is the least of these."""
    nodes: Annotated[int, Field(ge=10, le=NODE_LIMIT)] | None = None
    """Coastline: scale all sizes to give this count. It stops within 2%, or takes the best of five tries."""
    gradation: Annotated[float, Field(gt=0, le=2)] = 0.3
    """Coastline: the most that the size grows, in kilometres for each kilometre."""
    bathymetry: BathymetryFile | None = None
    """Coastline: the depths for `fields`. Default: the coast's file if it has depths, else the relief."""
    straits: Annotated[tuple[AnyStrait, ...], BeforeValidator(as_list)] = ()
    """Coastline: passages to keep open, each a known name or a table."""
    smallest_basin: NonNegativeFloat | None = None
    """Coastline: in km². Default: the smallest size, squared."""
    triangulator: Literal["gmsh", "seamsh"] = "gmsh"
    """Coastline: the library that fills the outline."""
    long_range: bool | None = None
    """Whether to make levels through the water, or to leave out all long edges. Default: an icosahedral or a saved mesh
    keeps its own, and others get levels."""

    @model_validator(mode="before")
    @classmethod
    def _sizes_imply_a_coastline(cls, table: Any) -> Any:
        is_implied = isinstance(table, Mapping) and _OF_COASTLINES & set(table)
        return {"kind": "coastline", **table} if is_implied else table

    @field_validator("coast", mode="before")
    @classmethod
    def _read_coast(cls, value: Any, info: ValidationInfo) -> Any:
        """Here, because a union would report the failure of each of its members."""
        if isinstance(value, str) and value not in ("data", "relief"):
            raise ValueError(f'give "data", "relief" or a table such as {{ file = "{value}", holds = "land" }}')
        return CoastFile.model_validate(value, context=info.context) if isinstance(value, Mapping) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        applicable = {"kind", "long_range", *_APPLICABLE["file" if self.file else self.kind]}
        for key, declared in type(self).model_fields.items():
            if key not in applicable and getattr(self, key) != declared.default:
                raise ValueError(
                    f"give either file or {key}" if self.file else f'{key} does not apply to kind = "{self.kind}"'
                )
        if not self.masked and (self.region or self.seas):
            raise ValueError("masked = false keeps the whole sphere, so region and seas do not apply")
        if self.bathymetry and not any(field.needs_depths for field in self.fields):
            raise ValueError("bathymetry needs a field of depth, slope or curvature")
        return self

    def resolved(self, points: Points) -> Self:
        if self.file:
            return self
        side = _CELLS_PER_SIDE * points.grid.spacing
        if self.kind == "icosahedral":
            return self.with_defaults(refinement=max(1, round(np.log2(MEAN_SIDE / side))))
        size = None if self.fields or self.nodes else float(f"{min(side * KM_PER_DEGREE, _LARGEST_DEFAULT_KM):.3g}")
        return self.with_defaults(size=size, long_range=True)

    def build(self, points: Points | None = None) -> Mesh:
        """The mesh; given the wet points of a data set, one that serves every one of them."""
        made, has_own_levels = self._made(points)
        mesh = made if points is None else fitted(made, points)
        wanted = self.long_range
        if wanted is None and has_own_levels:
            # An icosahedral mesh that has grown comes with its levels.
            if mesh is made or (not mesh.follows_coast and len(made.long_edges)):
                return mesh
            wanted = len(made.long_edges) > 0
        return replace(mesh, long_edges=mesh.long_edges[:0] if wanted is False else long_range_edges(mesh))

    @property
    def _sizes(self) -> list[float]:
        """All that the recipe names, in kilometres."""
        side = self.size if self.refinement is None else MEAN_SIDE / 2**self.refinement * KM_PER_DEGREE
        return [size for field in self.fields for size in field.sizes] + ([side] if side else [])

    def _made(self, points: Points | None) -> tuple[Mesh, bool]:
        """The mesh before it is fitted to the data, and whether its long-range edges are settled."""
        if self.file:
            from graphcast_ocean.mesh.importing import read_mesh

            return read_mesh(Path(self.file), self.crs), is_saved_mesh(Path(self.file))
        from graphcast_ocean.mesh.coast import find_water, only_seas

        water = find_water(self.coast, self.region, points, self._sizes, self.nodes)
        recipe = self.resolved(water if points is None else points)
        if self.kind == "coastline":
            from graphcast_ocean.mesh.coastline import coastline_mesh

            return coastline_mesh(recipe, water), False
        water = only_seas(water, self.seas)
        whole = not self.masked or (water.wet.all() and water.grid.is_global)
        return replace(icosahedral_mesh(recipe.refinement or 0, *([] if whole else [water])), water=water), True
