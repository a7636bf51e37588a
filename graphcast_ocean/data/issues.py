"""An archive of forecasts, start × lead, as one ordinary series for each forecast that was issued."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from graphcast_ocean.data.axes import decoded_times
from graphcast_ocean.data.opening import Files
from graphcast_ocean.data.sources import ForcingSource
from graphcast_ocean.data.timeline import DAY, Step, Timeline
from graphcast_ocean.errors import UserError

FIRST_DAY = "first_day_datetime"
"""OceanBench dates a forecast by the first day that it predicts, not by the last that it knew."""
_START_NAMES = (FIRST_DAY, "init_time", "forecast_reference_time", "reftime", "time")
OCEANBENCH_LEAD = "lead_day_index"
LEAD_NAMES = (OCEANBENCH_LEAD, "lead", "prediction_timedelta", "lead_time", "forecast_period", "step")
_UNIT_SECONDS = {"day": DAY, "d": DAY, "hour": 3600, "h": 3600, "minute": 60, "second": 1, "s": 1}


def start_name(dataset: xr.Dataset) -> str | None:
    """Of the coordinate that would say when each forecast begins."""
    marked = [str(n) for n, c in dataset.coords.items() if c.attrs.get("standard_name") == "forecast_reference_time"]
    return next((n for n in (*marked, *_START_NAMES) if n in dataset.variables and dataset[n].ndim < 2), None)


@dataclass(frozen=True, eq=False)
class IssuedFile:
    """The forecasts in one file."""

    origin: str
    dataset: xr.Dataset
    start: str
    lead: str
    source: ForcingSource
    issued: Timeline
    """In the order of the file."""

    @classmethod
    def of(cls, origin: str, dataset: xr.Dataset, source: ForcingSource) -> Self | None:
        """None for a file that has no axis of leads."""
        if (start := start_name(dataset)) is None:
            return None
        lead = next((n for n in (*LEAD_NAMES, "time") if n in dataset.dims and n not in dataset[start].dims), None)
        if lead is None:
            return None
        return cls(origin, dataset, start, lead, source, _times(dataset[start], origin, source))

    def series(self, position: int, step: Step) -> xr.Dataset:
        """One forecast, with a time axis that says when each lead is valid."""
        one = self.dataset.isel(dict.fromkeys(self.dataset[self.start].dims, position))
        valid = self._valid_times(one, self.issued[position], step)
        valid = valid.after(np.array(self.source.lead_offset), step) if self.source.lead_offset else valid
        dated = [name for name, array in one.variables.items() if set(array.dims) <= {self.lead}]
        return one.drop_vars(dated).swap_dims({self.lead: "time"}).assign_coords(time=valid.index)

    def _valid_times(self, one: xr.Dataset, issued: Timeline, step: Step) -> Timeline:
        leads = one[self.lead]
        for name in ("valid_time", "time"):
            if name in one.variables and one[name].dims == (self.lead,):
                return _times(one[name], self.origin, self.source)
        if leads.dtype.kind == "m":
            return issued.after(leads.values.astype("m8[s]").astype(np.int64), Step(seconds=1))
        units = str(leads.attrs.get("units", "")).lower()
        if seconds := _UNIT_SECONDS.get(units, _UNIT_SECONDS.get(units.removesuffix("s"))):
            return issued.after(np.rint(leads.values * float(seconds)).astype(np.int64), Step(seconds=1))
        if self.source.lead_offset is None:
            raise UserError(
                f'The leads "{self.lead}" of {self.origin} are plain numbers, so they do not say when each is valid.\n'
                f"Set lead_offset (--lead-offset): 0 if lead 0 of the forecast dated {issued} is valid then, "
                "1 if it is valid one step later."
            )
        return issued.after(leads.values.astype(np.int64), Step(seconds=DAY) if "day" in self.lead else step)


def _times(array: Any, origin: str, source: ForcingSource) -> Timeline:
    times = xr.Variable("time", array.values.ravel(), array.attrs | source.time_attrs)
    return Timeline.of(decoded_times(times, str(array.name), origin))


@dataclass(frozen=True, eq=False)
class Issues:
    """Forecasts in files that may be split by start, by lead or by variable."""

    files: list[IssuedFile]
    dates: Timeline

    @classmethod
    def of(cls, files: Files, source: ForcingSource) -> Self | None:
        """None for an ordinary series."""
        found = [IssuedFile.of(origin, dataset, source) for origin, dataset in files]
        if not (issued := [file for file in found if file]):
            return None
        if None in found:
            raise UserError(
                f"{issued[0].origin} holds forecasts by start and lead, but {files[found.index(None)][0]} does not.\n"
                "Give only one kind as the forcing."
            )
        seconds = np.unique(np.concatenate([file.issued.seconds for file in issued]))
        return cls(issued, Timeline(seconds, issued[0].issued.calendar))

    def latest_at(self, tick: int, step: Step) -> int:
        """The last forecast that knows no more than the frame at `tick` does, or −1."""
        known = self.dates.after(np.array(-1), Step(seconds=DAY)) if self._dated_by_first_day(step) else self.dates
        return int(np.searchsorted(known.ticks(step.unit), tick, side="right")) - 1

    def _dated_by_first_day(self, step: Step) -> bool:
        # With an offset, the date is not that of lead 0 after all.
        file = self.files[0]
        return file.start == FIRST_DAY and step.unit == "day" and (file.source.lead_offset or 0) <= 0

    def files_of(self, issue: int, step: Step) -> Files:
        return [
            (file.origin, file.series(position, step))
            for file in self.files
            for position in np.flatnonzero(file.issued.seconds == self.dates.seconds[issue]).tolist()
        ]
