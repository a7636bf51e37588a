"""Users' rasters and polygons, brought to a latitude–longitude grid."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from graphcast_ocean.data.field import ONLY, Archive, Field
from graphcast_ocean.data.sources import Region
from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.geometry.grid import Grid, match_coordinates
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.mesh.parts import MapFile
from graphcast_ocean.mesh.regions import thinned

_GRIDDED = (".nc", ".nc4", ".cdf", ".netcdf", ".zarr")
_ROWS_AT_A_TIME = 64


def read_map(source: MapFile, setting: str, region: Region | None, spacing: float, closed: bool = False) -> Raster:
    """Within `region`, and not much finer than `spacing` degrees; NaN where the file has no value.

    Polygons give 1 inside and 0 outside. They are `closed` if nothing beyond them is of interest.
    """
    # Its libraries take a while to import, and most meshes read no map.
    from graphcast_ocean.mesh import gis

    path = Path(source.file)
    if not path.exists():
        raise UserError(f"{setting}: there is no file {path}.")
    if path.suffix.lower() in _GRIDDED and not source.crs and not gis.is_projected_netcdf(path):
        from graphcast_ocean.data.opening import open_archive

        archive = open_archive(source.file)
        grid = thinned(archive.grid, region, spacing)
        return Raster(grid, top_of(_only_field(archive, source, setting), grid))
    if gis.layers_of(source.file):
        return gis.read_polygons(source, setting, region, spacing, closed)
    return gis.read_raster(source, setting, region, spacing)


def top_of(field: Field, grid: Grid) -> Float[np.ndarray, "lat lon"]:
    """The first frame at the highest level, read in bands because a world's bathymetry may not fit in memory."""
    rows, columns = match_coordinates(grid.lat, field.lat), match_coordinates(grid.lon, field.lon)
    level = field.levels.values.argmin(0, keepdims=True) if field.levels else ONLY
    bands = np.array_split(rows, len(rows) // _ROWS_AT_A_TIME + 1)
    return np.concatenate([field.read_sea(ONLY, level, band, columns)[0, 0] for band in bands], dtype=float)


def _only_field(archive: Archive, source: MapFile, setting: str) -> Field:
    if source.variable is None and len(archive.fields) == 1:
        return next(iter(archive.fields.values()))
    if source.variable is None or source.variable not in archive.fields:
        names = nearest_names(source.variable or "", archive.fields)
        raise UserError(f"Set {setting}.variable to one of the variables of {archive.name}, such as {names}.")
    return archive.fields[source.variable]


def is_marked(values: Float[np.ndarray, "lat lon"]) -> Bool[np.ndarray, "lat lon"]:
    """In a mask, the cells that are set. In a field with gaps, such as a temperature, those that have a value."""
    known = np.isfinite(values)
    present = values[known]
    is_coded = (present == 0).any() and (present == np.rint(present)).all()
    # A packed fraction can overshoot its ends.
    is_fraction = ((present > -0.01) & (present < 1.01)).all()
    return np.nan_to_num(values) > 0.5 if is_coded or is_fraction else known
