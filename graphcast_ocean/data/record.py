"""A data set as a model reads it."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Bool, Float

from graphcast_ocean.data.channels import Channels, Variable, size_of, with_spans
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.field import Archive, Field
from graphcast_ocean.data.forcings import COMPUTED
from graphcast_ocean.data.matching import check_grid, require_field
from graphcast_ocean.data.merging import shared_timeline
from graphcast_ocean.data.series import Frames, Series, series_of
from graphcast_ocean.data.timeline import Clock, Step, Ticks
from graphcast_ocean.errors import UserError

# Frames are read together up to this size, so that small grids are not read a frame at a time.
_BYTES_PER_READ = 4 << 20
DEFAULT_THREADS = 4


def clock_of(archive: Archive, state: Sequence[Variable], step: Step | None) -> Clock:
    """Along the frames of the state variables; by default one frame is one step."""
    timeline = shared_timeline([require_field(archive, v.name, v.attrs, bool(v.levels)) for v in state])
    if timeline is None:
        raise UserError(f'"{state[0].name}" in {archive.name} has no time axis.')
    if not (step := step or timeline.spacing):
        raise UserError(f"{archive.name} has only one frame, {timeline}.")
    return Clock(timeline, step)


class Record:
    """Matches each variable by label once, when it is first read, and from then on yields plain arrays."""

    def __init__(self, archive: Archive, channels: Channels, domain: Domain, threads: int = DEFAULT_THREADS) -> None:
        check_grid(archive, domain.points.grid)
        self.archive, self.channels, self.domain, self.threads = archive, channels, domain, threads
        self.clock = clock_of(archive, channels.of("state") or channels.predicted, Step.parse(channels.step))
        self._series: dict[str, Series] = {}
        self._held: dict[str, tuple[Ticks, Frames]] = {}

    def series(self, variable: Variable) -> Series:
        if variable.name not in self._series:
            wet = self.domain.mask[self.channels.span([variable])]
            self._series[variable.name] = series_of(variable, self.archive, self.clock, self.domain.points, wet)
        return self._series[variable.name]

    def with_fields(self, fields: Mapping[str, Field]) -> "Record":
        """A record that reads these variables from other fields, and shares what is known about the rest."""
        other = copy(self)
        other.archive = replace(self.archive, fields={**self.archive.fields, **fields})
        other._series, other._held = {name: own for name, own in self._series.items() if name not in fields}, {}
        return other

    def has(self, variables: Sequence[Variable], ticks: Ticks) -> Bool[np.ndarray, "*time"]:
        return np.all([np.ones(ticks.shape, bool), *(self.series(v).has(ticks) for v in variables)], axis=0)

    def sampled_values(self, ticks: Ticks) -> list[Float[np.ndarray, "time channel point"]]:
        """Of four of these frames, by which one data set is told from another."""
        variables = self.channels.of("state", "output", "forcing")
        ticks = ticks[self.has(variables, ticks)]
        sample = ticks[np.unique(np.linspace(0, len(ticks) - 1, 4).astype(int))] if len(ticks) else ticks
        stored = [variable for variable in variables if variable.name not in COMPUTED and not variable.angle]
        return [np.where(self.domain.mask[self.channels.span([v])], self.read([v], sample), 0) for v in stored]

    def frame_bytes(self, variables: Sequence[Variable]) -> int:
        return 4 * size_of(variables) * len(self.domain.points)

    def scratch_bytes(self, result_bytes: int) -> int:
        """What a read needs besides its result: for each thread whole maps, stored and decoded."""
        maps = self.domain.points.wet.size / len(self.domain.points)
        largest = max(_BYTES_PER_READ, *(self.frame_bytes([variable]) for variable in self.channels.variables))
        return int(2 * maps * min(result_bytes, self.threads * largest))

    def hold(self, variables: Sequence[Variable], ticks: Ticks) -> None:
        """Keeps these frames in memory. Reads of these variables must then stay among them."""
        for variable in variables:
            present = np.unique(ticks[self.has([variable], ticks)])
            self._held[variable.name] = present, self.read([variable], present)

    def read(
        self, variables: Sequence[Variable], ticks: Ticks, fill: bool = True
    ) -> Float[np.ndarray, "*time channel point"]:
        flat = ticks.ravel()
        out = np.empty((len(flat), size_of(variables), len(self.domain.points)), np.float32)
        reads: list[Callable[[], None]] = []
        for variable, span in with_spans(variables):
            if variable.name in self._held:
                held_ticks, frames = self._held[variable.name]
                out[:, span] = frames[np.searchsorted(held_ticks, flat)]
                continue
            length = max(1, _BYTES_PER_READ // self.frame_bytes([variable]))
            for block in (slice(start, start + length) for start in range(0, len(flat), length)):
                reads.append(partial(self.series(variable).read_into, flat[block], out[block, span], fill))
        if reads:
            with ThreadPoolExecutor(self.threads) as pool:
                list(pool.map(lambda read: read(), reads))
        return out.reshape(*ticks.shape, *out.shape[1:])
