"""Where a model lives: its wet points, each channel's mask, and the fields that never change."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from graphcast_ocean.data.channels import Channels, Variable, size_of, with_spans
from graphcast_ocean.data.field import ONLY, Archive
from graphcast_ocean.data.forcings import COMPUTED
from graphcast_ocean.data.matching import match_variable
from graphcast_ocean.data.timeline import Clock, Ticks
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Grid, Points

# A cell is wet if it has a value in any of this many frames, spread over the period.
_MASK_FRAMES = 6


@dataclass(frozen=True, eq=False)
class Domain:
    points: Points
    mask: Bool[np.ndarray, "channel point"]
    static: Float[np.ndarray, "static point"]
    rim: Int[np.ndarray, "rim"]
    """Points along the open edges of a region, which are given rather than predicted."""

    def scored_mask(self, channels: Channels) -> Bool[np.ndarray, "predicted point"]:
        """The cells that count in the loss and in scores."""
        mask = self.mask[: size_of(channels.predicted)].copy()
        mask[:, self.rim] = False
        return mask

    def save(self, path: Path) -> None:
        grid = self.points.grid
        np.savez_compressed(
            path,
            lat=grid.lat,
            lon=grid.lon,
            wet=self.points.wet,
            mask=self.mask,
            static=self.static,
            rim=self.rim,
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            points = Points(Grid(arrays["lat"], arrays["lon"]), arrays["wet"])
            return cls(points, arrays["mask"], arrays["static"], arrays["rim"])


def find_domain(archive: Archive, channels: Channels, clock: Clock, ticks: Ticks, grid: Grid) -> Domain:
    """From the cells that have values at `ticks`, within whatever masks the source gives."""
    sample = ticks[np.unique(np.linspace(0, len(ticks) - 1, _MASK_FRAMES).round().astype(int))]
    valid = {v.name: _valid_cells(archive, v, clock, sample, grid) for v in channels.of("state")}
    wet = np.any([cells.any(axis=0) for cells in valid.values()], axis=0)
    if not wet.any():
        raise UserError(f"No state variable has a value anywhere in {archive.name}.")
    points = Points(grid, wet)
    masks = [
        points.pack(valid[v.name]) if v.role == "state" else _valid_points(archive, v, clock, sample, points)
        for v in channels.variables
    ]
    for variable, mask in zip(channels.variables, masks, strict=True):
        if not mask.any():
            raise UserError(f'"{variable.name}" in {archive.name} has no value at any wet point.')
    mask = np.concatenate(
        [np.tile(mask, (v.size // len(mask), 1)) for v, mask in zip(channels.variables, masks, strict=True)]
    )
    return Domain(points, mask, read_static(archive, channels, points), _rim(points, channels.boundary))


def _valid_cells(
    archive: Archive, variable: Variable, clock: Clock, ticks: Ticks, grid: Grid
) -> Bool[np.ndarray, "level lat lon"]:
    match = match_variable(archive, variable)
    field, where = match.field, (match.levels, *match.locate(grid))
    if variable.is_sea_ice and field.sea is not None:
        return field.sea[np.ix_(*where)]
    frames = field.timeline.find(ticks, clock.unit) if field.timeline else ONLY
    valid = np.zeros((len(match.levels), *grid.shape), bool)
    for frame in frames[frames >= 0]:
        valid |= np.isfinite(field.read_sea(frame[None], *where)[0])
    return valid


def _valid_points(
    archive: Archive, variable: Variable, clock: Clock, ticks: Ticks, points: Points
) -> Bool[np.ndarray, "level point"]:
    if variable.name in COMPUTED or variable.is_sea_ice:
        return np.ones((variable.level_count, len(points)), bool)
    match = match_variable(archive, variable)
    timeline = None if variable.role == "static" else match.field.timeline
    frames = timeline.find(ticks, clock.unit) if timeline else ONLY
    read, values = match.point_reader(points), np.empty((1, variable.level_count, len(points)), np.float32)
    valid = np.zeros(values.shape[1:], bool)
    for frame in frames[frames >= 0]:
        read(frame[None], values)
        valid |= np.isfinite(values[0])
    return valid


def read_static(archive: Archive, channels: Channels, points: Points) -> Float[np.ndarray, "static point"]:
    """Where a constant is stored as a series, as in some releases of ARCO-OCEAN, its first frame."""
    static = np.empty((size_of(channels.of("static")), len(points)), np.float32)
    for variable, span in with_spans(channels.of("static")):
        match_variable(archive, variable).point_reader(points)(ONLY, static[None, span])
    return static


def _rim(points: Points, cells: int) -> Int[np.ndarray, "rim"]:
    """Wet points within `cells` of a wet cell on the edge of the grid, counted through the water."""
    if not cells:
        return np.zeros(0, int)
    grid, edge = points.grid, np.zeros(points.grid.shape, bool)
    edge[0], edge[-1] = grid.lat_bounds[0] > -90, grid.lat_bounds[-1] < 90
    edge[:, [0, -1]] |= not grid.is_periodic
    rim = edge & points.wet
    if grid.is_global or not rim.any():
        raise UserError(f"task.boundary = {cells}, but no open water reaches the edge of the grid ({grid}).")
    if cells > 1:
        rim = ndimage.binary_dilation(rim, np.ones((3, 3)), iterations=cells - 1, mask=points.wet)
    if rim.sum() == len(points):
        raise UserError(f"task.boundary = {cells} leaves no point to predict.")
    return np.flatnonzero(points.pack(rim))
