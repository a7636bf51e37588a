"""Times in any CF calendar, counted in whole months, days or seconds."""

import re
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, Self

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float, Int

from graphcast_ocean.errors import UserError

DAY = 86_400
Unit = Literal["month", "day", "second"]
Ticks = Int[np.ndarray, "*time"]

_SECONDS = {"d": DAY, "h": 3600, "min": 60, "s": 1}
_YEAR_DAYS = {"noleap": 365.0, "all_leap": 366.0, "360_day": 360.0, "julian": 365.25}
# GraphCast's length of the year.
_TROPICAL_YEAR_DAYS = 365.24219
_DATE = re.compile(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:\.0*)?)?)?(?:Z|\+00:00)?)?)?)?")


@dataclass(frozen=True)
class Step:
    """A whole number of months or of seconds."""

    months: int = 0
    seconds: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"([1-9]\d*) ?(mo|min|d|h|s)(?:nths?|utes?|ays?|ours?|econds?)?", text.strip().lower())
        if not found:
            raise UserError(f'"{text}" is not a step such as "6h", "1d" or "1mo"')
        count, unit = int(found[1]), found[2]
        return cls(months=count) if unit == "mo" else cls(seconds=count * _SECONDS[unit])

    def __str__(self) -> str:
        if self.months:
            return f"{self.months}mo"
        return next(f"{self.seconds // size}{name}" for name, size in _SECONDS.items() if self.seconds % size == 0)

    @property
    def unit(self) -> Unit:
        return "month" if self.months else "second" if self.seconds % DAY else "day"

    @property
    def days(self) -> float:
        return self.months * _TROPICAL_YEAR_DAYS / 12 + self.seconds / DAY

    def ticks(self, unit: Unit) -> int:
        return self.months or self.seconds // (DAY if unit == "day" else 1)

    def is_multiple_of(self, other: "Step") -> bool:
        if bool(self.months) != bool(other.months):
            return False
        return (self.months or self.seconds) % (other.months or other.seconds) == 0


@dataclass(frozen=True, eq=False)
class Timeline:
    """The stamps of a series of frames, ascending."""

    seconds: Int[np.ndarray, "time"]
    """Since 1970 in the calendar."""
    calendar: str = "standard"

    @classmethod
    def of(cls, dates: np.ndarray) -> Self:
        """From NumPy's or cftime's dates, in the order given."""
        if dates.dtype.kind == "M":
            # Rounded, because times stored as fractions of a day miss the whole second.
            return cls((dates + np.timedelta64(500, "ms")).astype("M8[s]").astype(np.int64))
        calendar = dates[0].calendar
        seconds = np.rint(cftime.date2num(list(dates), "seconds since 1970-01-01", calendar)).astype(np.int64)
        return cls(seconds, calendar if calendar in _YEAR_DAYS else "standard")

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, index: Any) -> "Timeline":
        return Timeline(np.atleast_1d(self.seconds[index]), self.calendar)

    def __str__(self) -> str:
        return f"{self.label(0)} to {self.label(-1)}" if len(self) > 1 else self.label(0)

    def label(self, frame: int) -> str:
        return str(self[frame].index[0].isoformat()).removesuffix(":00").removesuffix("T00:00")

    @cached_property
    def index(self) -> pd.Index:
        if self.calendar == "standard":
            return pd.DatetimeIndex(self.seconds.astype("M8[s]"))
        return xr.CFTimeIndex(cftime.num2date(self.seconds, "seconds since 1970-01-01", self.calendar))

    @cached_property
    def months(self) -> Int[np.ndarray, "time"]:
        dates: Any = self.index
        return (np.asarray(dates.year, np.int64) - 1970) * 12 + np.asarray(dates.month) - 1

    @cached_property
    def spacing(self) -> Step | None:
        """The commonest distance between frames, or None for a single frame."""
        gaps = np.diff(np.unique(self.seconds))
        if not gaps.size:
            return None
        if gaps.min() >= 28 * DAY and np.ptp(getattr(self.index, "day")) <= 3:  # noqa: B009
            return Step(months=_commonest(np.diff(np.unique(self.months))))
        return Step(seconds=_commonest(gaps))

    @cached_property
    def has_duplicates(self) -> bool:
        return bool((np.diff(self.ticks(self.spacing.unit if self.spacing else "second")) == 0).any())

    def ticks(self, unit: Unit) -> Ticks:
        """Whole units since 1970. Daily frames stamped at noon and at midnight have the same ticks."""
        return self.months if unit == "month" else self.seconds // DAY if unit == "day" else self.seconds

    def after(self, steps: Int[np.ndarray, "#time"], step: Step) -> "Timeline":
        """So many steps after each stamp. Whole months end on the first of the month."""
        if step.months:
            starts = [self.month_start(int(month)) for month in self.months + steps * step.months]
            return Timeline(np.array(starts), self.calendar)
        return Timeline(self.seconds + steps * step.seconds, self.calendar)

    def check_calendar(self, name: str, other: "Timeline", other_name: str) -> None:
        """Ticks count days in each one's own calendar, so those of two calendars name different dates."""
        if self.calendar != other.calendar:
            raise UserError(f"{name} has the {self.calendar} calendar, but {other_name} the {other.calendar} one.")

    def find(self, ticks: Ticks, unit: Unit) -> Int[np.ndarray, "*time"]:
        """The frame at each tick, or −1."""
        own = self.ticks(unit)
        frames = np.searchsorted(own, ticks).clip(max=len(own) - 1)
        return np.where(own[frames] == ticks, frames, -1)

    def within(self, first: str, last: str) -> Bool[np.ndarray, "time"]:
        """Frames from the start of one period, such as "2007" or "2007-01", to the end of another."""
        return (self.seconds >= self._period(first)[0]) & (self.seconds < self._period(last)[1])

    def _period(self, text: str) -> tuple[int, int]:
        found = _DATE.fullmatch(text.strip())
        if not found:
            raise UserError(f'"{text}" is not a time such as 2007, 2007-01, 2007-01-31 or 2007-01-31T06:00.')
        parts = [int(part) for part in found.groups() if part]
        if len(parts) <= 2 and 1 <= [*parts, 1][1] <= 12:
            month = (parts[0] - 1970) * 12 + [*parts, 1][1] - 1
            return self.month_start(month), self.month_start(month + (12, 1)[len(parts) - 1])
        try:
            start = self._seconds_at(*parts, *[1] * (3 - len(parts)))
        except ValueError:
            raise UserError(f'"{text}" does not exist in the data\'s {self.calendar} calendar.') from None
        return start, start + (DAY, 3600, 60, 1)[len(parts) - 3]

    def month_start(self, month: int) -> int:
        return self._seconds_at(1970 + month // 12, month % 12 + 1, 1)

    def _seconds_at(self, *parts: int) -> int:
        calendar = "proleptic_gregorian" if self.calendar == "standard" else self.calendar
        date = cftime.datetime(*parts, calendar=calendar)  # type: ignore[arg-type, misc]
        return (date - cftime.datetime(1970, 1, 1, calendar=calendar)) // timedelta(seconds=1)


def _commonest(values: Int[np.ndarray, "n"]) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


@dataclass(frozen=True, eq=False)
class Clock:
    """A model's steps along a data set's timeline, and beyond its end."""

    timeline: Timeline
    step: Step

    def __post_init__(self) -> None:
        if not self.step.is_multiple_of(self.spacing):
            raise UserError(
                f"The model steps by {self.step}, but the data's frames are {self.spacing} apart.\n"
                "Give data at the model's step, or set `step` and `aggregate` for the source."
            )

    @property
    def spacing(self) -> Step:
        return self.timeline.spacing or self.step

    @property
    def unit(self) -> Unit:
        return self.spacing.unit

    @property
    def stride(self) -> int:
        """Ticks in one step."""
        return self.step.ticks(self.unit)

    @cached_property
    def ticks(self) -> Ticks:
        return self.timeline.ticks(self.unit)

    def around(self, starts: Int[np.ndarray, "*start"], first: int, last: int) -> Int[np.ndarray, "*start time"]:
        """The ticks from `first` to `last` steps after each start, both included."""
        return np.asarray(starts)[..., None] + self.stride * np.arange(first, last + 1)

    def stamps(self, ticks: Int[np.ndarray, "time"]) -> Timeline:
        """The data's own stamps where it has the frame, and elsewhere stamps like its last."""
        line, last = self.timeline, int(self.timeline.seconds[-1])
        if self.unit == "month":
            into_month = last - line.month_start(int(self.ticks[-1]))
            starts, ends = (np.array([line.month_start(int(tick) + later) for tick in ticks]) for later in (0, 1))
            made = np.minimum(starts + into_month, ends - DAY + last % DAY)
        else:
            made = ticks * DAY + last % DAY if self.unit == "day" else ticks
        frames = line.find(ticks, self.unit)
        return Timeline(np.where(frames >= 0, line.seconds[frames], made), line.calendar)

    def label(self, tick: int) -> str:
        return self.stamps(np.array([tick])).label(0)

    def period(self, tick: int) -> str:
        """The month, the day or the instant that a frame stands for."""
        return self.label(tick)[: self.period_length]

    @property
    def period_length(self) -> int | None:
        """How much of a written time tells one frame from another."""
        return {"month": 7, "day": 10}.get(self.unit)

    def years(self, ticks: Ticks) -> Float[np.ndarray, "*time"]:
        """Years since 1970. A monthly or daily frame stands at its middle, wherever it is stamped."""
        if self.unit == "month":
            return (ticks + 0.5) / 12
        return self.days(ticks) / _YEAR_DAYS.get(self.timeline.calendar, _TROPICAL_YEAR_DAYS)

    def days(self, ticks: Ticks) -> Float[np.ndarray, "*time"]:
        if self.unit == "month":
            return np.floor(self.years(ticks) * _TROPICAL_YEAR_DAYS) + 0.5
        return ticks + 0.5 if self.unit == "day" else ticks / DAY

    def solar_days(self, ticks: Ticks) -> Float[np.ndarray, "*time"]:
        """Days since 1970 in the real calendar, at the same season and time of day."""
        days = self.days(ticks)
        return days + np.rint(self.years(ticks) * _TROPICAL_YEAR_DAYS - days)
