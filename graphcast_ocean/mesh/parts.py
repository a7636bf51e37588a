"""The tables inside a recipe: map files, size fields and straits."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from graphcast_ocean.errors import nearest_names
from graphcast_ocean.settings import Location, Settings

Position = tuple[Annotated[float, Field(ge=-90, le=90)], float]
"""Latitude, then longitude."""

# Each runs from open water to open water, so that it joins the two seas on a coarse mask too.
STRAITS: dict[str, tuple[Position, ...]] = {
    "gibraltar": ((35.7, -8.5), (35.9, -6.6), (35.95, -5.6), (36.0, -4.5), (36.1, -2.3), (37.3, 1.0)),
    "turkish": ((39.3, 25.0), (40.0, 26.2), (40.45, 26.8), (40.75, 28.0), (41.0, 29.0), (41.25, 29.15), (42.2, 29.8)),
    "danish": (
        (57.0, 5.5), (57.8, 9.0), (57.9, 11.0), (56.7, 11.6), (55.4, 10.95),
        (54.6, 11.1), (54.5, 12.2), (55.0, 14.0), (55.5, 16.0), (56.0, 19.0),
    ),
    "bab_el_mandeb": ((15.5, 41.7), (13.4, 42.9), (12.55, 43.35), (12.0, 44.2), (12.2, 45.8)),
    "hormuz": ((26.0, 53.5), (26.2, 55.6), (26.55, 56.5), (25.7, 56.9), (24.7, 58.0)),
    "bering": ((64.3, -168.5), (65.8, -168.6), (67.5, -168.5)),
}  # fmt: skip


class MapFile(Settings):
    """A raster, or polygons."""

    file: Location
    """NetCDF or Zarr, or any raster or polygons that GDAL reads, in any coordinate system."""
    variable: str | None = None
    """The variable, layer or band number, where the file has several."""
    crs: str | None = None
    """Supplies or corrects that system, as in `"EPSG:4326"`. A file that has none is refused without it."""


class CoastFile(MapFile):
    holds: Literal["land", "ocean", "elevation", "depth"]
    """What the polygons or values stand for. A field with gaps, such as a temperature, holds `ocean`."""


class BathymetryFile(MapFile):
    holds: Literal["elevation", "depth"]
    """Whether values grow upwards or downwards."""


class SizeField(Settings):
    """A size that changes linearly with a criterion between two of its values, and is constant beyond them."""

    criterion: Literal["coast_distance", "depth", "sqrt_depth", "slope", "curvature", "rossby_radius", "raster"]
    """What the size follows."""
    between: tuple[float, float]
    """`[low, high]`, in the criterion's unit."""
    sizes: tuple[PositiveFloat, PositiveFloat]
    """Kilometres, at the lower and at the upper value."""
    raster: MapFile | None = None
    """For the criterion `raster`."""
    wave_speed: PositiveFloat = 2.0
    """Of the first baroclinic mode in m/s, for the Rossby radius."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.between[0] >= self.between[1]:
            raise ValueError("between must be [low, high]; for sizes that fall as the criterion rises, swap the sizes")
        if (self.criterion == "raster") != (self.raster is not None):
            raise ValueError('criterion = "raster" and raster = { file = "…" } go together')
        return self

    @property
    def needs_depths(self) -> bool:
        return self.criterion in ("depth", "sqrt_depth", "slope", "curvature")


class Strait(Settings):
    name: str = "unnamed"
    """For messages."""
    path: Annotated[tuple[Position, ...], Field(min_length=2)]
    """Positions, from open water to open water."""


def _known_strait(value: Any) -> Any:
    if isinstance(value, str) and value not in STRAITS:
        raise ValueError(f'unknown strait "{value}". Nearest: {nearest_names(value, STRAITS)}')
    return {"name": value, "path": STRAITS[value]} if isinstance(value, str) else value


AnyStrait = Annotated[Strait, BeforeValidator(_known_strait)]
