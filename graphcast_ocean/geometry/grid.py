"""Latitude–longitude grids, and the wet points on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.sphere import unit_vectors, wrapped, z_order

# Degrees. Float32 rounds a longitude by 2e-5, and products that build an axis by repeated addition drift further.
COORDINATE_TOLERANCE = 5e-4


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell centres in degrees. Both axes ascend; a region across Greenwich runs on past 360."""

    lat: Float[np.ndarray, "lat"]
    lon: Float[np.ndarray, "lon"]

    @classmethod
    def from_coordinates(cls, lat: Float[np.ndarray, "rows"], lon: Float[np.ndarray, "columns"]) -> Self:
        """The same grid whatever the order of the axes, the origin of longitude or a repeated seam."""
        lat, lon = np.asarray(lat, float), np.asarray(lon, float)
        if not (np.abs(lat) <= 90 + COORDINATE_TOLERANCE).all() or not np.isfinite(lon).all():
            raise UserError(f"Latitudes run from {lat.min():g} to {lat.max():g}; the axes must be in degrees.")
        lon = _distinct((lon + COORDINATE_TOLERANCE) % 360 - COORDINATE_TOLERANCE)
        lat = _distinct(lat.clip(-90, 90))
        if min(len(lat), len(lon)) < 2:
            raise UserError(f"A grid needs at least 2 × 2 cells, but this has {len(lat)} × {len(lon)}.")
        gaps = np.diff(lon, append=lon[0] + 360)
        if gaps.max() > 1.5 * np.sort(gaps)[-2]:
            west = (gaps.argmax() + 1) % len(lon)
            lon = np.concatenate([lon[west:], lon[:west] + 360])
        return cls(lat, lon)

    @classmethod
    def regular(cls, spacing: float) -> Self:
        """The global grid with points on both poles and on Greenwich."""
        rows = round(180 / spacing)
        return cls(np.linspace(-90, 90, rows + 1), np.arange(2 * rows) * (180 / rows))

    @classmethod
    def covering(cls, lat: tuple[float, float], lon: tuple[float, float], spacing: float, most_cells: int) -> Self:
        """Cells that fill a box from south to north and west to east, coarser than `spacing` if they must be."""
        height, width = lat[1] - lat[0], round(lon[1] - lon[0], 9) % 360 or 360
        spacing = max(spacing, np.sqrt(height * width / most_cells))
        rows, columns = (max(2, round(side / spacing)) for side in (height, width))
        return cls.from_coordinates(
            lat[0] + (np.arange(rows) + 0.5) * height / rows, lon[0] + (np.arange(columns) + 0.5) * width / columns
        )

    def __str__(self) -> str:
        west = float(wrapped(self.lon[0])) if self.lon[0] >= 180 else self.lon[0]
        return (
            f"{len(self.lat)} × {len(self.lon)} cells of {self.spacing:.4g}°, latitude {self.lat[0]:g} to "
            f"{self.lat[-1]:g}, longitude {west:g} to {west + self.lon[-1] - self.lon[0]:g}"
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lat), len(self.lon)

    @property
    def spacing(self) -> float:
        return float(np.sqrt(np.median(np.diff(self.lat)) * np.median(np.diff(self.lon))))

    @property
    def is_periodic(self) -> bool:
        return bool(self.lon[0] + 360 - self.lon[-1] <= 1.5 * np.diff(self.lon).max())

    @property
    def is_global(self) -> bool:
        return all(self.reaches_poles)

    @property
    def reaches_poles(self) -> tuple[bool, bool]:
        """Whether the first row surrounds the south pole, and the last the north pole."""
        south, north = 90 - np.array([-self.lat[0], self.lat[-1]]) <= 1.01 * np.diff(self.lat).max()
        return self.is_periodic and bool(south), self.is_periodic and bool(north)

    @property
    def box(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """South and north, then west and east."""
        (south, north), west = self.reaches_poles, self.lon_bounds[0]
        lat = -90 if south else self.lat_bounds[0], 90 if north else self.lat_bounds[-1]
        return lat, (west, west + 360 if self.is_periodic else self.lon_bounds[-1])

    @property
    def centres(self) -> tuple[Float[np.ndarray, "lat lon"], Float[np.ndarray, "lat lon"]]:
        lat, lon = np.meshgrid(self.lat, self.lon, indexing="ij")
        return lat, lon

    @property
    def lat_bounds(self) -> Float[np.ndarray, "lat+1"]:
        return _bounds(self.lat).clip(-90, 90)

    @property
    def lon_bounds(self) -> Float[np.ndarray, "lon+1"]:
        return _bounds(self.lon)

    def equals(self, other: "Grid") -> bool:
        return self.shape == other.shape and self.find_in(other.lat, other.lon) is not None

    def cell_area(self) -> Float[np.ndarray, "lat lon"]:
        """Area of each cell on the unit sphere; cells at the poles are cut off there."""
        return np.outer(np.diff(np.sin(np.deg2rad(self.lat_bounds))), np.diff(np.deg2rad(self.lon_bounds)))

    def cells_at(self, lat: Float[np.ndarray, "n"], lon: Float[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
        """Flat index of the cell that holds each position, or −1 outside the grid."""
        west = self.lon_bounds[0]
        row = np.searchsorted(self.lat_bounds, lat) - 1
        column = np.searchsorted(self.lon_bounds, (lon - west) % 360 + west, side="right") - 1
        inside = (row >= 0) & (row < len(self.lat)) & (column < len(self.lon))
        return np.where(inside, row * len(self.lon) + column, -1)

    def find_in(
        self, lat: Float[np.ndarray, "rows"], lon: Float[np.ndarray, "columns"]
    ) -> tuple[Int[np.ndarray, "lat"], Int[np.ndarray, "lon"]] | None:
        """Where this grid lies in axes of any order, or None unless they hold it at the same spacing."""
        rows, columns = match_coordinates(self.lat, lat), match_coordinates(self.lon, lon)
        if (rows < 0).any() or (columns < 0).any():
            return None
        other = Grid.from_coordinates(lat, lon)
        row_steps = np.diff(match_coordinates(self.lat, other.lat))
        column_steps = np.diff(match_coordinates(self.lon, other.lon)) % len(other.lon)
        return (rows, columns) if (row_steps == 1).all() and (column_steps == 1).all() else None


def match_coordinates(wanted: Float[np.ndarray, "n"], axis: Float[np.ndarray, "m"]) -> Int[np.ndarray, "n"]:
    """Index in `axis` of each wanted angle, to within rounding and whole turns; −1 where it is absent."""
    wanted, axis = np.asarray(wanted, float), np.asarray(axis, float)
    turned = (axis + 2 * COORDINATE_TOLERANCE) % 360
    order = np.argsort(turned, kind="stable")
    found = order[np.searchsorted(turned[order], (wanted + COORDINATE_TOLERANCE) % 360) % len(axis)]
    return np.where(np.abs(wrapped(axis[found] - wanted)) <= COORDINATE_TOLERANCE, found, -1)


def _distinct(values: Float[np.ndarray, "n"]) -> Float[np.ndarray, "m"]:
    values = np.sort(values)
    return values[np.diff(values, prepend=-np.inf) > COORDINATE_TOLERANCE]


def _bounds(centres: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n+1"]:
    extended = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (extended[:-1] + extended[1:]) / 2


@dataclass(frozen=True, eq=False)
class Points:
    """The wet cells of a grid, numbered along a space-filling curve so that gathers stay local."""

    grid: Grid
    wet: Bool[np.ndarray, "lat lon"]

    @classmethod
    def everywhere(cls, grid: Grid) -> Self:
        return cls(grid, np.ones(grid.shape, bool))

    def __len__(self) -> int:
        return len(self.rows)

    def equals(self, other: "Points") -> bool:
        return self.grid.equals(other.grid) and np.array_equal(self.wet, other.wet)

    @cached_property
    def cells(self) -> Int[np.ndarray, "point"]:
        cells = np.flatnonzero(self.wet)
        return cells[z_order(*np.divmod(cells, len(self.grid.lon)))]

    @cached_property
    def rows(self) -> Int[np.ndarray, "point"]:
        return self.cells // len(self.grid.lon)

    @cached_property
    def columns(self) -> Int[np.ndarray, "point"]:
        return self.cells % len(self.grid.lon)

    @property
    def lat(self) -> Float[np.ndarray, "point"]:
        return self.grid.lat[self.rows]

    @property
    def lon(self) -> Float[np.ndarray, "point"]:
        return self.grid.lon[self.columns]

    @cached_property
    def vectors(self) -> Float[np.ndarray, "point 3"]:
        return unit_vectors(self.grid.lat[:, None], self.grid.lon).reshape(-1, 3).take(self.cells, axis=0)

    @property
    def area(self) -> Float[np.ndarray, "point"]:
        return self.pack(self.grid.cell_area())

    def pack(self, maps: Float[np.ndarray, "*n lat lon"]) -> Float[np.ndarray, "*n point"]:
        return maps.reshape(*maps.shape[:-2], self.wet.size).take(self.cells, axis=-1)

    def unpack(self, values: Float[np.ndarray, "*n point"], land: float = np.nan) -> Float[np.ndarray, "*n lat lon"]:
        maps = np.full((*values.shape[:-1], self.wet.size), land, values.dtype)
        maps[..., self.cells] = values
        return maps.reshape(*values.shape[:-1], *self.grid.shape)
