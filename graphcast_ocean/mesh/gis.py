"""Rasters and polygons in GDAL's formats, in any coordinate reference system."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
import xarray as xr
from jaxtyping import Float, Shaped

from graphcast_ocean.console import log
from graphcast_ocean.data.sources import Region
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import COORDINATE_TOLERANCE, Grid
from graphcast_ocean.geometry.raster import Raster
from graphcast_ocean.geometry.sphere import KM_PER_DEGREE, wrapped
from graphcast_ocean.mesh.extras import optional
from graphcast_ocean.mesh.parts import MapFile
from graphcast_ocean.mesh.regions import MOST_CELLS, thinned

_WORLD = Region(lat=(-90, 90), lon=(-180, 180))
_MOST_PIXELS_ACROSS = 8000
Bounds = tuple[float, float, float, float]


def to_lon_lat(given: str | None, found: Any, file: str | Path, setting: str) -> pyproj.Transformer:
    """From the system that the user has `given`, or else the one `found` in the file."""
    if not given and not found:
        raise UserError(f'{file} does not say its coordinate system. Set {setting}.crs, such as "EPSG:4326".')
    try:
        system = pyproj.CRS.from_user_input(given or found)
        return pyproj.Transformer.from_crs(system, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise UserError(f"{setting}.crs: cannot use the coordinate system of {file}: {str(error)[:200]}") from None


def is_projected_netcdf(path: Path) -> bool:
    try:
        with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as dataset:
            return any(v.attrs.get("standard_name") == "projection_x_coordinate" for v in dataset.variables.values())
    except OSError:
        return False


def layers_of(file: str) -> list[str]:
    """Those that have shapes; none if the file is not of a vector format."""
    pyogrio = optional("pyogrio")
    try:
        return [name for name, geometry in pyogrio.list_layers(file) if geometry]
    except pyogrio.errors.DataSourceError:
        return []


def read_polygons(source: MapFile, setting: str, region: Region | None, spacing: float, closed: bool) -> Raster:
    polygons, found = _valid_polygons(source, setting)
    transformer = to_lon_lat(source.crs, found, source.file, setting)
    is_geographic = transformer.source_crs is not None and transformer.source_crs.is_geographic
    bounds = tuple(shapely.total_bounds(polygons))
    if is_geographic and max(abs(bounds[1]), abs(bounds[3])) > 100.1:
        raise UserError(f"{source.file} is said to be in degrees, but reaches y = {bounds[3]:g}. Set {setting}.crs.")
    region = region or (_WORLD if is_geographic and not closed else _extent(transformer, bounds))
    # However coarse the mesh, a small region needs enough cells to have a shape.
    grid = Grid.covering(region.lat, region.lon, min(spacing, (region.lat[1] - region.lat[0]) / 50), MOST_CELLS)
    x, y = _in_own_system(transformer, grid, bounds)
    inside = (x >= bounds[0]) & (x <= bounds[2]) & (y >= bounds[1]) & (y <= bounds[3])
    values = np.zeros(grid.shape)
    if inside.any():
        # Burnt in their own system, where no polygon is torn by a seam or turned inside out by a pole.
        steps = [np.diff(axis).min() if is_geographic else None for axis in (grid.lon, grid.lat)]
        (columns, left, width), (rows, bottom, height) = _pixels(x[inside], steps[0]), _pixels(y[inside], steps[1])
        place = optional("rasterio").Affine(width, 0, left, 0, height, bottom)
        shape = rows.max() + 1, columns.max() + 1
        image = optional("rasterio.features").rasterize(polygons, shape, transform=place, dtype="uint8")
        values[inside] = image[rows, columns]
    return Raster(grid, values)


def _pixels(values: Float[np.ndarray, "n"], step: float | None) -> tuple[Shaped[np.ndarray, "n"], float, float]:
    """The pixel of each coordinate, where the pixels begin, and their size."""
    step = step or max(np.ptp(values), 1) / min(_MOST_PIXELS_ACROSS, 8 * np.sqrt(len(values)))
    return np.rint((values - values.min()) / step).astype(int), values.min() - step / 2, step


def _valid_polygons(source: MapFile, setting: str) -> tuple[Shaped[np.ndarray, "polygon"], Any]:
    pyogrio = optional("pyogrio")
    layers = layers_of(source.file)
    if source.variable not in layers and (source.variable or len(layers) > 1):
        raise UserError(f"Set {setting}.variable to one of the layers of {source.file}: {', '.join(layers)}.")
    try:
        layer = source.variable or layers[0]
        # GDAL warns of each ring that it has put right.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            about, _, stored, _ = pyogrio.raw.read(source.file, layer=layer, columns=[], force_2d=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"Cannot read {source.file}: {error}") from None
    shapes = shapely.from_wkb(stored, on_invalid="fix")
    shapes = shapes[~shapely.is_missing(shapes)]
    if (invalid := ~shapely.is_valid(shapes)).any():
        log.info(f"Repaired {invalid.sum():,} invalid shapes of {Path(source.file).name}.")
        shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    parts = shapely.get_parts(shapely.get_parts(shapes))
    polygons = parts[shapely.area(parts) > 0]
    if not len(polygons):
        raise UserError(f"{setting}: {source.file} holds no polygons. Lines do not say which side is the sea.")
    return polygons, about["crs"]


def read_raster(source: MapFile, setting: str, region: Region | None, spacing: float) -> Raster:
    rasterio = optional("rasterio")
    is_band = (source.variable or "1").isdigit()
    name = source.file if is_band else f'netcdf:"{source.file}":{source.variable}'
    try:
        with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
            dataset = rasterio.open(name)
        with dataset:
            band = int(source.variable or 1) if is_band else 1
            if not 1 <= band <= dataset.count:
                raise UserError(f"Set {setting}.variable to a variable or a band that {source.file} has.")
            transformer = to_lon_lat(source.crs, dataset.crs and dataset.crs.to_wkt(), source.file, setting)
            return _sampled(dataset, band, transformer, _grid_of(dataset, transformer, region, spacing))
    except rasterio.errors.RasterioError as error:
        raise UserError(f"{setting}: cannot read {source.file} as polygons or as a raster: {error}") from None


def _mapped(
    place: Any, x: Float[np.ndarray, "*n"], y: Float[np.ndarray, "*n"]
) -> tuple[Float[np.ndarray, "*n"], Float[np.ndarray, "*n"]]:
    return place.a * x + place.b * y + place.c, place.d * x + place.e * y + place.f


def _bounds_of(dataset: Any) -> Bounds:
    x, y = _mapped(dataset.transform, np.array([0, 1, 0, 1]) * dataset.width, np.array([0, 0, 1, 1]) * dataset.height)
    return x.min(), y.min(), x.max(), y.max()


def _grid_of(dataset: Any, transformer: pyproj.Transformer, region: Region | None, spacing: float) -> Grid:
    place, system = dataset.transform, transformer.source_crs
    assert system is not None
    if system.is_geographic and place.is_rectilinear and min(dataset.res) > 2 * COORDINATE_TOLERANCE:
        lat, lon = (np.arange(count) + 0.5 for count in dataset.shape)
        return thinned(Grid.from_coordinates(place.f + place.e * lat, place.c + place.a * lon), region, spacing)
    region = region or _extent(transformer, _bounds_of(dataset))
    km_per_unit = KM_PER_DEGREE if system.is_geographic else system.axis_info[0].unit_conversion_factor / 1000
    pixel = min(dataset.res) * km_per_unit / KM_PER_DEGREE
    return Grid.covering(region.lat, region.lon, max(spacing, pixel / 2), MOST_CELLS)


def _sampled(dataset: Any, band: int, transformer: pyproj.Transformer, grid: Grid) -> Raster:
    with np.errstate(invalid="ignore"):
        column, row = _mapped(~dataset.transform, *_in_own_system(transformer, grid, _bounds_of(dataset)))
    inside = (row >= 0) & (row < dataset.height) & (column >= 0) & (column < dataset.width)
    values = np.full(grid.shape, np.nan)
    if inside.any():
        pixels = np.stack([row[inside], column[inside]]).astype(int)
        first, size = pixels.min(axis=1), np.ptp(pixels, axis=1) + 1
        shape = np.minimum(size, _MOST_PIXELS_ACROSS)
        window = optional("rasterio.windows").Window(*first[::-1], *size[::-1])
        image = dataset.read(band, window=window, out_shape=tuple(shape), masked=True)
        picked = image[tuple((pixels - first[:, None]) * shape[:, None] // size[:, None])]
        values[inside] = picked.astype(float).filled(np.nan) * dataset.scales[band - 1] + dataset.offsets[band - 1]
    return Raster(grid, values)


def _extent(transformer: pyproj.Transformer, bounds: Bounds) -> Region:
    west, south, east, north = transformer.transform_bounds(*bounds, densify_pts=100)
    # The corners of a world map lie off the Earth.
    if not np.isfinite([west, south, east, north]).all():
        return _WORLD
    is_whole_turn = east - west > 359.9 or 0 <= west - east < 0.1
    return Region(lat=(max(south, -90), min(north, 90)), lon=_WORLD.lon if is_whole_turn else (west, east))


def _in_own_system(
    transformer: pyproj.Transformer, grid: Grid, bounds: Bounds
) -> tuple[Float[np.ndarray, "lat lon"], Float[np.ndarray, "lat lon"]]:
    lat, lon = grid.centres
    x, y = transformer.transform(wrapped(lon), lat, direction="INVERSE")
    if transformer.source_crs is not None and transformer.source_crs.is_geographic:
        x = (x - bounds[0]) % 360 + bounds[0]
    return x, y
