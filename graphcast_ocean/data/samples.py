"""What a rollout reads, as plain arrays."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from graphcast_ocean.data.channels import size_of
from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.field import Archive
from graphcast_ocean.data.record import Record
from graphcast_ocean.errors import UserError

Values = Any
"""NumPy arrays on the host, and JAX's once they are on the device."""
Starts = Int[np.ndarray, "batch"]
"""The tick of each sample's last input frame."""


class Drivers(NamedTuple):
    """What a step is told about a time, other than the state."""

    forcing: Float[Values, "batch *time forcing point"]
    basis: Float[Values, "batch *time term"]
    rim: Float[Values, "batch *time state rim"] | None
    """The parent's values; None where the rim is held fixed."""


class Window(NamedTuple):
    """The last few frames, oldest first."""

    state: Float[Values, "batch history state point"]
    past_forcing: Float[Values, "batch history forcing_with_history point"]
    basis: Float[Values, "batch history term"]


class Batch(NamedTuple):
    window: Window
    drivers: Drivers
    targets: Float[Values, "batch time predicted point"]


@dataclass(frozen=True, eq=False)
class Sampler:
    record: Record
    cycle: Cycle
    parent: Record | None = None

    def window(self, starts: Starts) -> Window:
        channels, clock = self.record.channels, self.record.clock
        ticks = clock.around(starts, 1 - channels.history, 0)
        past = [variable for variable in channels.of("forcing") if variable.with_history]
        state = self.record.read(channels.of("state"), ticks)
        return Window(state, self.record.read(past, ticks), self.cycle.basis(clock, ticks).astype(np.float32))

    def drivers(self, ticks: Int[np.ndarray, "batch *time"]) -> Drivers:
        channels, rim = self.record.channels, None
        if self.parent:
            rim = self.parent.read(channels.of("state"), ticks)[..., self.record.domain.rim]
        basis = self.cycle.basis(self.record.clock, ticks).astype(np.float32)
        return Drivers(self.record.read(channels.of("forcing"), ticks), basis, rim)

    def batch(self, starts: Starts, steps: int) -> Batch:
        ticks = self.record.clock.around(starts, 1, steps)
        return Batch(self.window(starts), self.drivers(ticks), self.record.read(self.record.channels.predicted, ticks))

    def sample_bytes(self, steps: int) -> int:
        channels = self.record.channels
        state, forcing = size_of(channels.of("state")), size_of(channels.of("forcing"))
        per_step = size_of(channels.predicted) + forcing + (state if self.parent else 0)
        frames = channels.history * state + channels.forcing_history * forcing + steps * per_step
        return 4 * frames * len(self.record.domain.points)


def parent_record(record: Record, archive: Archive) -> Record:
    """The source of a regional model's rim. It needs values only there."""
    on_rim = np.isin(np.arange(len(record.domain.points)), record.domain.rim)
    parent = Record(archive, record.channels, replace(record.domain, mask=record.domain.mask & on_rim), record.threads)
    parent.clock.timeline.check_calendar(f"The parent, {archive.name},", record.clock.timeline, "the data")
    if parent.clock.unit != record.clock.unit:
        raise UserError(
            f"The parent, {archive.name}, has frames {parent.clock.spacing} apart and the data {record.clock.spacing}."
            "\nSet `aggregate` for the finer one."
        )
    return parent
