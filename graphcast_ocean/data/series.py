"""One variable as a model reads it: [time, channel, wet point], with no holes."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from graphcast_ocean.console import log
from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.conventions import is_accumulation
from graphcast_ocean.data.field import Archive
from graphcast_ocean.data.forcings import COMPUTED, ERA5_SOLAR, computed_forcing
from graphcast_ocean.data.matching import Match, find_field, match_variable
from graphcast_ocean.data.resampling import aggregated
from graphcast_ocean.data.timeline import Clock, Ticks
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Points

FILL_LIMIT = 0.01
Frames = Float[np.ndarray, "time channel point"]


class ComputedSeries:
    def __init__(self, variable: Variable, clock: Clock, points: Points) -> None:
        self.variable, self.clock, self.points = variable, clock, points

    def has(self, ticks: Ticks) -> Bool[np.ndarray, "*time"]:
        return np.ones(ticks.shape, bool)

    def read_into(self, ticks: Int[np.ndarray, "time"], out: Frames, fill: bool = True) -> None:
        out[:, 0] = computed_forcing(self.variable.name, self.clock, ticks, self.points)


class StoredSeries:
    """Cells outside `wet` hold whatever the source has there. Everything downstream masks them."""

    def __init__(
        self,
        variable: Variable,
        archive: Archive,
        clock: Clock,
        points: Points,
        wet: Bool[np.ndarray, "channel point"],
    ) -> None:
        match = match_variable(archive, variable)
        if is_accumulation(match.field.name, match.field.attrs):
            match = Match(aggregated(match.field, clock.step, "sum", rolling=True), match.levels)
        if match.field.timeline is None:
            raise UserError(
                f'"{variable.name}" in {match.field.origin} has no time axis, but the model needs a series.'
            )
        self.variable, self.clock, self.points, self.match = variable, clock, points, match
        self.timeline, self.wet = match.field.timeline, wet[: variable.level_count]
        self._read = match.point_reader(points, self.wet)
        self._dry = ~self.wet
        self._last_fill: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.filled = 0

    def has(self, ticks: Ticks) -> Bool[np.ndarray, "*time"]:
        return self.timeline.find(ticks, self.clock.unit) >= 0

    def read_raw(self, ticks: Int[np.ndarray, "time"], out: Float[np.ndarray, "time level point"]) -> None:
        frames = self.timeline.find(ticks, self.clock.unit)
        if (frames < 0).any():
            raise UserError(
                f"{self._describe(ticks[frames < 0][0])} is not there; its frames run from {self.timeline}."
            )
        self._read(frames, out)

    def read_into(self, ticks: Int[np.ndarray, "time"], out: Frames, fill: bool = True) -> None:
        """Without `fill`, the few wet points that lack a value stay NaN."""
        values = out[:, : self.variable.level_count]
        self.read_raw(ticks, values)
        for tick, frame in zip(ticks, values, strict=True):
            if not all((np.isfinite(row) | dry).all() for row, dry in zip(frame, self._dry, strict=True)):
                self._mend(frame, tick, fill)
        if self.variable.angle:
            out[:] = self.variable.encoded(np.where(self.wet, values, 0))

    def _mend(self, frame: Float[np.ndarray, "level point"], tick: int, fill: bool) -> None:
        missing = self.wet & ~np.isfinite(frame)
        empty_level = (self.wet.any(axis=1) & (missing == self.wet).all(axis=1)).any()
        # The whole globe is never free of ice, so there an empty frame is a lost one.
        if self.variable.is_sea_ice and not (empty_level and self.points.grid.is_global):
            frame[missing] = 0
            return
        if empty_level or missing.sum() > FILL_LIMIT * self.wet.sum():
            raise UserError(
                f"{self._describe(tick)} has no value at {missing.sum():,} of its {self.wet.sum():,} wet points.\n"
                f"At most {FILL_LIMIT:.0%} are filled from their neighbours. Is a chunk absent, or the coast another?"
            )
        if not fill:
            return
        if not self.filled:
            log.warning(
                f"{self._describe(tick)} has no value at {missing.sum():,} wet points; filled from the nearest."
            )
        self.filled += int(missing.sum())
        for level in np.flatnonzero(missing.any(axis=1)).tolist():
            holes = np.flatnonzero(missing[level])
            frame[level, holes] = frame[level, self._nearest_with_value(level, holes)]

    def _nearest_with_value(self, level: int, holes: Int[np.ndarray, "hole"]) -> Int[np.ndarray, "hole"]:
        # Another product's coast leaves the same holes in every frame.
        known = self._last_fill.get(level)
        if known is None or not np.array_equal(known[0], holes):
            donors = np.setdiff1d(np.flatnonzero(self.wet[level]), holes, assume_unique=True)
            vectors = self.points.vectors
            known = self._last_fill[level] = (
                holes,
                donors[KDTree(vectors[donors], balanced_tree=False).query(vectors[holes])[1]],
            )
        return known[1]

    def _describe(self, tick: int) -> str:
        return f'"{self.match.field.name}" at {self.clock.label(tick)} in {self.match.field.origin}'


class SolarSeries(ComputedSeries):
    """ERA5's own values where the data has them, since a model trained on those expects them exactly."""

    def __init__(self, stored: StoredSeries) -> None:
        super().__init__(stored.variable, stored.clock, stored.points)
        self.stored = stored

    def read_into(self, ticks: Int[np.ndarray, "time"], out: Frames, fill: bool = True) -> None:
        for tick, frame in zip(ticks[:, None], out[:, None], strict=True):
            if stored := self.stored.has(tick).all():
                self.stored.read_raw(tick, frame)
            if not stored or not np.isfinite(frame).all():
                super().read_into(tick, frame)


Series = ComputedSeries | StoredSeries


def series_of(
    variable: Variable, archive: Archive, clock: Clock, points: Points, wet: Bool[np.ndarray, "channel point"]
) -> Series:
    if variable.name == ERA5_SOLAR and find_field(archive, ERA5_SOLAR, {}, False):
        return SolarSeries(StoredSeries(variable, archive, clock, points, wet))
    if variable.name in COMPUTED:
        return ComputedSeries(variable, clock, points)
    return StoredSeries(variable, archive, clock, points, wet)
