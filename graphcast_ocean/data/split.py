"""The training, validation and test periods, and the windows of frames in each."""

from datetime import date
from itertools import combinations
from typing import Annotated, Any

import numpy as np
from jaxtyping import Bool, Int
from pydantic import BeforeValidator

from graphcast_ocean.data.record import Record
from graphcast_ocean.data.timeline import Clock, Ticks, Timeline
from graphcast_ocean.errors import UserError
from graphcast_ocean.settings import Settings


def _as_text(value: Any) -> Any:
    """TOML reads an unquoted year as a number, and an unquoted day as a date."""
    return value.isoformat() if isinstance(value, date) else str(value) if isinstance(value, int) else value


TimeText = Annotated[str, BeforeValidator(_as_text)]
Period = tuple[TimeText, TimeText]


class SplitSettings(Settings):
    """Each period is `[first, last]`, both included, such as `["1993", "2016-06"]`. They may not overlap.

    Open periods share the frames that the given ones leave.
    """

    train: Period | None = None
    """A training window lies wholly inside it. Default: the first 80%."""
    validation: Period | None = None
    """Selects the weights. Its windows may read history from before it. Default: the next 10%."""
    test: Period | None = None
    """What `evaluate` scores. Default: the last 10%."""

    def periods(self) -> dict[str, Period]:
        return {name: period for name, period in self if period}


def resolve_split(split: SplitSettings, timeline: Timeline, window: int) -> SplitSettings:
    """Fills the open periods from the frames that the given ones leave: by default 80%, 10% and 10%.

    A period too short for `window` frames is left out.
    """
    taken = {name: timeline.within(*period) for name, period in split.periods().items()}
    for (first, frames), (second, others) in combinations(taken.items(), 2):
        if (frames & others).any():
            raise UserError(f"split.{first} and split.{second} overlap, from {timeline[frames & others]}.")
    for name in ("train", "validation"):
        if name in taken and not taken[name].any():
            raise UserError(f"split.{name} = {list(getattr(split, name))} holds no frame; the data has {timeline}.")
    ends = {name: np.flatnonzero(frames)[[0, -1]] for name, frames in taken.items() if frames.any()}
    if "train" not in ends:
        before = min((first for first, _ in ends.values()), default=len(timeline))
        # An open test period follows validation, and so takes nothing from before it.
        tenths = 0 if "validation" in taken else 2 - len(taken)
        held_out = tenths * (before // 10) if before // 10 >= window else 0
        if not before:
            raise UserError("Set split.train: no frame comes before the other periods.")
        ends["train"] = np.array([0, before - held_out - 1])
    if "validation" not in ends:
        first = ends["train"][1] + 1
        stop = ends["test"][0] if "test" in ends else len(timeline) if "test" in taken else (first + len(timeline)) // 2
        if stop - first >= window:
            ends["validation"] = np.array([first, stop - 1])
    if "test" not in taken and (first := max(last for _, last in ends.values()) + 1) < len(timeline):
        ends["test"] = np.array([first, len(timeline) - 1])
    return split.with_defaults(
        **{name: (timeline.label(first), timeline.label(last)) for name, (first, last) in ends.items()}
    )


def ticks_in(clock: Clock, period: Period) -> Ticks:
    return clock.ticks[clock.timeline.within(*period)]


def years_of(clock: Clock, ticks: Ticks) -> float:
    return len(ticks) * clock.spacing.days / 365.25


def has_window(record: Record, starts: Int[np.ndarray, "start"], steps: int) -> Bool[np.ndarray, "start"]:
    """Whether the data has every frame that a forecast from each start reads, and its truth."""
    channels, around = record.channels, record.clock.around
    needs = [
        (channels.of("state"), around(starts, 1 - channels.history, 0)),
        (channels.predicted, around(starts, 1, steps)),
        (channels.of("forcing"), around(starts, 1 - channels.forcing_history, steps)),
    ]
    return np.all([record.has(variables, ticks).all(axis=1) for variables, ticks in needs], axis=0)


def window_starts(
    record: Record, ticks: Ticks, steps: int, history_inside: bool
) -> tuple[Int[np.ndarray, "start"], int]:
    """The starts among `ticks` whose forecast ends among them too, and how many more a gap has spoilt."""
    if not len(ticks):
        return ticks, 0
    clock = record.clock
    earliest = (ticks[0] if history_inside else clock.ticks[0]) + (record.channels.history - 1) * clock.stride
    spacing = clock.spacing.ticks(clock.unit)
    first, last = max(ticks[0], earliest), ticks[-1] - steps * clock.stride
    starts = ticks[(ticks >= first) & (ticks <= last)]
    starts = starts[has_window(record, starts, steps)]
    return starts, max(0, (last - first) // spacing + 1 - len(starts))
