"""Chooses a forecast's starts, and refuses inputs that would give nonsense, before the first step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from graphcast_ocean.data.channels import Channels, Variable, with_spans
from graphcast_ocean.data.conventions import physical_bounds
from graphcast_ocean.data.forcings import COMPUTED
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Sampler, Starts
from graphcast_ocean.data.series import StoredSeries
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.data.sums import magnitudes
from graphcast_ocean.data.timeline import Ticks
from graphcast_ocean.errors import UserError

# How far a field's root mean square may lie outside the range that training saw. Rain and ice come and go.
_SIZE_MARGIN, _BOUNDED_SIZE_MARGIN = 5, 50
_BLOCK_BYTES = 64 << 20


def find_starts(record: Record, start: Any) -> Starts:
    several = np.ndim(start) > 0
    starts = np.array([_find_start(record, one) for one in (start if several else [start])], int)
    if not starts.size or len(np.unique(starts)) < len(starts):
        raise UserError("Give at least one start, and each only once.")
    return starts


def _find_start(record: Record, start: Any) -> int:
    clock, line = record.clock, record.clock.timeline
    value = np.asarray(start)[()] if hasattr(start, "dtype") else start
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] not in "YMD":
        value = pd.Timestamp(value)
    text = value.isoformat() if hasattr(value, "isoformat") else str(value)
    if text == "latest":
        return _latest(record)
    # Whatever hour or day is asked for, a daily or monthly frame stands for its whole day or month.
    period = text[: clock.period_length]
    line.within(text, text)
    frames = np.flatnonzero(line.within(period, period))
    if len(frames) == 1 or (len(frames) and line.label(frames[0]) in (text, f"{text}:00")):
        return int(clock.ticks[frames[0]])
    found = f"{len(frames)} frames, from {line[frames]}; name one" if len(frames) else f"no frame; it has {line}"
    raise UserError(f"At the start {text}, {record.archive.name} has {found}.")


def _latest(record: Record) -> int:
    """In a Dataset whose forcing runs on into the future, the state is NaN there."""
    state = record.channels.of("state")
    series = record.series(min(state, key=lambda variable: variable.is_sea_ice))
    assert isinstance(series, StoredSeries)
    frame = np.empty((1, *series.wet.shape), np.float32)
    for tick in record.clock.ticks[record.has(state, record.clock.ticks)][::-1]:
        series.read_raw(tick[None], frame)
        if np.isfinite(frame[0][series.wet]).any():
            return int(tick)
    raise UserError(f"No frame of {record.archive.name} has the whole state.")


def stored_forcing(channels: Channels) -> list[Variable]:
    return [variable for variable in channels.of("forcing") if variable.name not in COMPUTED]


def check_inputs(sampler: Sampler, statistics: Statistics | None, starts: Starts, steps: int) -> None:
    """Reads all that the forecast will. With `statistics`, also compares the size of each field with training."""
    record = sampler.record
    for variable in [*record.channels.of("state"), *stored_forcing(record.channels)]:
        record.series(variable)
    check_history(record, statistics, starts)
    check_drivers(sampler, statistics, np.unique(record.clock.around(starts, 1, steps)))


def check_times(record: Record, starts: Starts) -> tuple[list[Variable], Ticks]:
    """That the data has the input frames of these starts, without reading them. Returns their variables and times."""
    channels = record.channels
    history = np.unique(record.clock.around(starts, 1 - channels.history, 0))
    past = [*channels.of("state"), *(variable for variable in stored_forcing(channels) if variable.with_history)]
    if not (present := record.has(past, history)).all():
        raise UserError(
            f"The model reads {channels.history} frames {channels.step} apart, ending at the start, but "
            f"{record.archive.name} lacks {record.clock.label(history[~present][0])}."
        )
    return past, history


def check_history(record: Record, statistics: Statistics | None, starts: Starts) -> None:
    _check_frames(record, *check_times(record, starts), statistics, "")


def check_drivers(sampler: Sampler, statistics: Statistics | None, ticks: Ticks) -> None:
    channels = sampler.record.channels
    _check_frames(sampler.record, stored_forcing(channels), ticks, statistics, "forcing")
    if sampler.parent:
        _check_frames(sampler.parent, channels.of("state"), ticks, None, "boundary")


def _check_frames(
    record: Record, variables: Sequence[Variable], ticks: Ticks, statistics: Statistics | None, role: str
) -> None:
    if not variables:
        return
    blocks = np.array_split(ticks, min(len(ticks), 1 + len(ticks) * record.frame_bytes(variables) // _BLOCK_BYTES))
    for block in blocks:
        try:
            frames = record.read(variables, block)
        except UserError as error:
            if len(block) > 1:
                for half in np.array_split(block, 2):
                    _check_frames(record, variables, half, statistics, role)
            if not role:
                raise
            last = record.clock.label(block[0] - record.clock.stride)
            raise UserError(f"{error}\nThe last time to which the {role} can take the forecast is {last}.") from None
        for variable, span in with_spans(variables) if statistics else ():
            _check_size(record, variable, block, frames[:, span], statistics)


def _check_size(record: Record, variable: Variable, ticks: Ticks, frames: np.ndarray, statistics: Any) -> None:
    span = record.channels.span([variable])
    sizes = magnitudes(frames, record.domain.mask[span])
    quietest, loudest, spread = statistics.quietest[span], statistics.loudest[span], statistics.spread[span]
    if variable.is_sea_ice or variable.angle or physical_bounds(variable.name, variable.attrs):
        wrong = sizes > _BOUNDED_SIZE_MARGIN * loudest
    else:
        # Switching a forcing such as the wind off is an experiment, not a mistake.
        switched_off = (sizes == 0) & (np.abs(statistics.mean[span]) < 3 * spread)
        wrong = (sizes > _SIZE_MARGIN * loudest) | ((sizes < quietest / _SIZE_MARGIN) & ~switched_off)
    if wrong.any():
        time, channel = np.argwhere(wrong)[0]
        series = record.series(variable)
        origin = series.match.field.origin if isinstance(series, StoredSeries) else record.archive.name
        raise UserError(
            f"{variable.describe(channel)} at {record.clock.label(ticks[time])} in {origin} has values of "
            f"about {sizes[time, channel]:.3g}, but the model learnt from "
            f"{quietest[channel]:.3g} to {loudest[channel]:.3g}"
            f" {variable.attrs.get('units', '')}".rstrip()
            + ".\nConvert it with the source's `scale` and `offset`, or "
            "switch this check off (--no-check-sizes, check_sizes=False)."
        )
