"""Fields on another grid or at a longer step, computed as they are read."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.interpolate import BSpline

from graphcast_ocean.data.conventions import is_accumulation, is_angle, is_sea_ice
from graphcast_ocean.data.field import Field, Index, Maps
from graphcast_ocean.data.sources import Regridding
from graphcast_ocean.data.timeline import DAY, Step, Timeline
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import COORDINATE_TOLERANCE, Grid, match_coordinates

# Global ocean products stop somewhere south of this, at the coast of Antarctica.
_ANTARCTIC_LATITUDE = -75
_CELLS_PER_READ = 1 << 24


def coarser_grid(grid: Grid, resolution: float) -> Grid:
    """Cells that tile the same area. Their edges are whole multiples of `resolution` on a global grid."""
    if resolution < 0.99 * grid.spacing:
        raise UserError(f"data.resolution = {resolution:g} is finer than the data, which has {grid}.")
    if resolution < 1.01 * grid.spacing:
        return grid

    def centres(low: float, high: float) -> Float[np.ndarray, "n"]:
        count = max(2, round((high - low) / resolution))
        return low + (np.arange(count) + 0.5) * (high - low) / count

    lon = centres(0, 360) if grid.is_periodic else centres(*grid.lon_bounds[[0, -1]])
    return Grid.from_coordinates(centres(-90, 90) if grid.is_global else centres(*grid.lat_bounds[[0, -1]]), lon)


class Regridder:
    """Weights along each axis, applied to the valid cells only and normalised by the weight that those carry."""

    def __init__(self, source: Grid, target: Grid, method: Regridding) -> None:
        self.source, self.target = source, target
        # Three turns of the source cover any longitude of the target, across the seam too.
        turns = np.concatenate([source.lon - 360, source.lon, source.lon + 360])
        one_turn = sparse.vstack([sparse.eye_array(len(source.lon))] * 3)
        shifts = (-360, 0, 360)
        if method == "conservative":
            self.rows = _overlaps(*(np.sin(np.deg2rad(grid.lat_bounds)) for grid in (source, target)))
            self.columns = sparse.csr_array(
                sum(_overlaps(source.lon_bounds + shift, target.lon_bounds) for shift in shifts)
            )
        else:
            self.rows = _interpolation(source.lat, target.lat, method, source.is_global)
            if source.is_periodic:
                self.columns = sparse.csr_array(_interpolation(turns, target.lon, method) @ one_turn)
            else:
                self.columns = sparse.csr_array(
                    sum(_interpolation(source.lon + shift, target.lon, method) for shift in shifts)
                )

    @property
    def covers_target(self) -> bool:
        needed = (self.target.lat > _ANTARCTIC_LATITUDE) | (not self.target.is_global)
        return bool(self.rows.sum(axis=1)[needed].all() and self.columns.sum(axis=1).all())

    def __call__(self, field: Field) -> Field:
        return replace(
            field,
            dtype=np.dtype(np.float32),
            lat=self.target.lat,
            lon=self.target.lon,
            read=partial(self._read, field),
            mask=None,
            native=field,
            packed=None,
        )

    def _read(self, field: Field, frames: Index, levels: Index, rows: Index, columns: Index) -> Maps:
        by_row, own_rows = _in_stored_order(self.rows[rows], self.source.lat, field.lat)
        by_column, own_columns = _in_stored_order(self.columns[columns], self.source.lon, field.lon)
        result = np.full((len(frames), len(levels), len(rows), len(columns)), np.nan, np.float32)
        if not own_rows.size:
            return result
        # A few frames or levels at a time, since the source may be far larger than the result.
        angle, count = is_angle(field.name, field.attrs), max(1, _CELLS_PER_READ // (own_rows.size * own_columns.size))
        is_ice = is_sea_ice(field.name, field.attrs)
        for first in range(0, len(levels), count):
            where = levels[first : first + count], own_rows, own_columns
            sea = field.sea[np.ix_(*where)] if is_ice and field.sea is not None else None
            for time, maps in enumerate(_each_frame(field.read_sea, frames, *where)):
                for level, values in enumerate(np.exp(1j * np.deg2rad(maps)) if angle else maps):
                    if is_ice and np.isfinite(values).any():
                        mean = _mean_ice(values, None if sea is None else sea[level], by_row, by_column)
                    else:
                        mean = mean_of_valid(values, by_row, by_column)
                    result[time, first + level] = np.angle(mean, deg=True) % 360 if angle else mean
        return result


def _mean_ice(
    values: Float[np.ndarray, "rows columns"], sea: Bool[np.ndarray, "rows columns"] | None, *weights: sparse.csr_array
) -> Float[np.ndarray, "lat lon"]:
    """Open water has no ice, and that counts in the mean. With no mask, a cell that has only gaps may be land."""
    if sea is not None:
        return mean_of_valid(np.where(sea, np.nan_to_num(values), np.nan), *weights)
    return np.where(np.isnan(mean_of_valid(values, *weights)), np.nan, mean_of_valid(np.nan_to_num(values), *weights))


def _each_frame(
    read: Callable[..., Maps], frames: Index, *where: Index
) -> Iterator[Float[np.ndarray, "level lat lon"]]:
    """Read several at a time, or a chunk that spans many frames would be fetched and decoded for each."""
    count = max(1, _CELLS_PER_READ // max(1, math.prod(map(len, where))))
    for first in range(0, len(frames), count):
        yield from read(frames[first : first + count], *where)


def regridder_for(source: Grid, target: Grid, method: Regridding) -> Regridder:
    """The last few are kept: each forecast of a forcing archive, and each step of a coupled run, needs the same."""
    return _regridder(
        *(tuple(axis.tolist()) for grid in (source, target) for axis in (grid.lat, grid.lon)), method=method
    )


@lru_cache(maxsize=4)
def _regridder(*axes: tuple[float, ...], method: Regridding) -> Regridder:
    return Regridder(Grid(*map(np.array, axes[:2])), Grid(*map(np.array, axes[2:])), method)


def mean_of_valid(
    values: Float[np.ndarray, "rows columns"], by_row: sparse.csr_array, by_column: sparse.csr_array
) -> Float[np.ndarray, "lat lon"]:
    # With float64 weights, SciPy would first copy the whole map to float64.
    by_row, valid = by_row.astype(np.float32), np.isfinite(values)
    if valid.all():
        total, weight = by_row @ values @ by_column.T, np.outer(by_row.sum(axis=1), by_column.sum(axis=1))
    else:
        total, weight = (by_row @ part @ by_column.T for part in (np.where(valid, values, 0), valid))
    return total / np.where(weight > 0, weight, np.nan)


def _in_stored_order(
    weights: sparse.csr_array, axis: Float[np.ndarray, "m"], stored: Float[np.ndarray, "n"]
) -> tuple[sparse.csr_array, Index]:
    """The weights of the cells in use, and where those are stored. Turning the weights spares turning every map."""
    used = np.unique(weights.indices)
    positions = match_coordinates(axis[used], stored)
    return weights[:, used[np.argsort(positions)]], np.sort(positions)


def _overlaps(source: Float[np.ndarray, "m+1"], target: Float[np.ndarray, "n+1"]) -> sparse.csr_array:
    shared = np.minimum(target[1:, None], source[1:]) - np.maximum(target[:-1, None], source[:-1])
    # Edges that agree but for rounding must not let a sliver of sea into a cell of land.
    return sparse.csr_array(np.where(shared > 1e-3 * np.minimum(np.diff(source), np.diff(target)[:, None]), shared, 0))


def _interpolation(
    source: Float[np.ndarray, "m"],
    target: Float[np.ndarray, "n"],
    method: Regridding,
    unbounded: bool = False,
) -> sparse.csr_array:
    """Beyond the last centre the last value holds, as far as the edge of its cell."""
    reach = np.diff(source).max() / 2 + COORDINATE_TOLERANCE
    inside = unbounded | (target >= source[0] - reach) & (target <= source[-1] + reach)
    weights = BSpline.design_matrix(target.clip(source[0], source[-1]), np.pad(source, 1, "edge"), 1).toarray()
    if method == "nearest":
        weights = np.arange(len(source)) == weights.argmax(axis=1)[:, None]
    return sparse.csr_array(np.where(inside[:, None] & (weights > 1e-3), weights, 0.0))


def aggregated(field: Field, step: Step, method: str, rolling: bool = False) -> Field:
    """The field with one frame for each whole step; with `rolling`, for the step that ends at each frame.

    A day or month is that of the calendar. A shorter step is the one that ends at its stamp.
    """
    line = field.timeline
    if line is None or line.spacing in (None, step):
        return field
    spacing = line.spacing or step
    if spacing.days > step.days or not (step.is_multiple_of(spacing) or (step.months and DAY % spacing.seconds == 0)):
        raise UserError(f'"{field.name}" in {field.origin} has frames {spacing} apart, which do not add up to {step}.')
    if is_accumulation(field.name, field.attrs):
        if field.attrs.get("GRIB_stepType") == "accum" and 3600 < spacing.seconds < DAY:
            raise UserError(
                f'"{field.name}" in {field.origin} has frames {spacing} apart, but ERA5 accumulates over one hour, so '
                f"they do not add up to the total over {step}.\nDownload every hour of it."
            )
        method = "sum"
    elif field.name in ("toa_incident_solar_radiation", "tisr") and step.unit == "second":
        method = "sample"
    stamps, first, counts = _rolling_groups(line, step) if rolling else _groups(line, step, method)
    if not len(stamps):
        raise UserError(f'"{field.name}" in {field.origin} does not cover one whole step of {step}.')
    angle, is_ice = is_angle(field.name, field.attrs) and method == "mean", is_sea_ice(field.name, field.attrs)

    def read(frames: Index, *where: Index) -> Maps:
        members = [np.arange(first[frame], first[frame] + counts[frame]) for frame in frames]
        stream, totals = _each_frame(field.read, np.concatenate([np.zeros(0, int), *members]), *where), []
        for count in map(len, members):
            total: np.ndarray = np.zeros(())
            ever = np.zeros((), bool)
            for values in islice(stream, count):
                if is_ice and (known := np.isfinite(values)).any():
                    values, ever = np.nan_to_num(values), ever | known
                total = total + (np.exp(1j * np.deg2rad(values, dtype=float)) if angle else values.astype(float))
            # Where ice never has a value, it may be land as well as open water.
            total = np.where(ever, total, np.nan) if is_ice else total
            totals.append(np.angle(total, deg=True) % 360 if angle else total / (count if method == "mean" else 1))
        return np.array(totals, np.float32)

    native = field.native and aggregated(field.native, step, method, rolling)
    return replace(field, dtype=np.dtype(np.float32), timeline=stamps, read=read, native=native, packed=None)


def _rolling_groups(line: Timeline, step: Step) -> tuple[Timeline, Index, Index]:
    spacing = line.spacing or step
    ticks, count = line.ticks(spacing.unit), step.ticks(spacing.unit) // spacing.ticks(spacing.unit)
    first = line.find(ticks - (count - 1) * spacing.ticks(spacing.unit), spacing.unit)
    whole = (first >= 0) & (np.arange(len(line)) - first == count - 1)
    return line[whole], first[whole], np.full(whole.sum(), count)


def _groups(line: Timeline, step: Step, method: str) -> tuple[Timeline, Index, Index]:
    """The stamp, first frame and number of frames of each step that has all its frames."""
    spacing, size = line.spacing or step, step.ticks(step.unit)
    if step.unit == "second":
        group = -(-line.seconds // size)
    else:
        # A total stamped at midnight belongs to the day before.
        closes_period = method == "sum" and spacing.unit == "second"
        group = Timeline(line.seconds - closes_period, line.calendar).ticks(step.unit) // size
    groups, first, counts = np.unique(group, return_index=True, return_counts=True)
    if step.months:
        starts, ends = (np.array([line.month_start(int(g + later) * size) for g in groups]) for later in (0, 1))
        expected = size // spacing.months if spacing.months else (ends - starts) // spacing.seconds
    else:
        starts, expected = groups * step.seconds, step.seconds // spacing.seconds
    if method == "sample":
        first, counts = (first + counts - 1 if step.unit == "second" else first), np.ones_like(counts)
        keep = (line.seconds[first] - starts) // spacing.ticks("second") == 0 if spacing.seconds else counts > 0
    else:
        keep = counts == expected
    return Timeline(starts[keep], line.calendar), first[keep], counts[keep]
