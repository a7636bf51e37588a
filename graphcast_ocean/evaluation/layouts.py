"""The ways in which files lay out starts and leads: ours, OceanBench's, WeatherBench's and GRIB's."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from graphcast_ocean.data.axes import decoded_times
from graphcast_ocean.data.issues import FIRST_DAY, LEAD_NAMES, OCEANBENCH_LEAD, start_name
from graphcast_ocean.data.timeline import DAY, Step, Timeline
from graphcast_ocean.errors import UserError

_MEMBERS = ("member", "number", "realization", "ensemble")


class Layout(NamedTuple):
    series: dict[int, xr.Dataset]
    """At one lead, a forecast is a series along its starts like any other data."""
    step: Step | None
    late: int
    """The steps from the last input frame to the time that labels a forecast."""
    members: list[dict[str, int]]
    """What selects each member from a series. A single forecast has one."""


def layout_of(dataset: xr.Dataset, origin: str) -> Layout:
    start = start_name(dataset)
    lead = next((name for name in LEAD_NAMES if name in dataset.variables or name in dataset.dims), None)
    if start is None or lead is None or dataset[lead].ndim > 1:
        raise UserError(
            f"{origin} is not a forecast: its dimensions are {', '.join(map(str, dataset.dims)) or 'none'}.\n"
            "A forecast has init_time and lead, first_day_datetime and lead_day_index, "
            "or time and prediction_timedelta."
        )
    leads, step = _leads(dataset[lead], dataset.attrs.get("step"), origin)
    if len(set(leads)) < len(leads) or max(leads, default=0) < 1:
        raise UserError(f'The "{lead}" of {origin} must hold at least one lead after the start, and each only once.')
    if step is None and "valid_time" in dataset.variables:
        last = dict.fromkeys(dataset[lead].dims, int(np.argmax(leads)))
        step = _step_between(dataset[start], dataset.valid_time.isel(last, missing_dims="ignore"), max(leads), origin)
    along, timed = dataset[lead].dims, {*dataset[start].dims, *dataset[lead].dims}
    # Valid times would be taken for the time axis, and masks or the seabed for forecasts.
    others = [name for name, array in dataset.variables.items() if set(array.dims) <= timed and name != start]
    constant = [name for name, array in dataset.data_vars.items() if array.ndim > 1 and not timed <= set(array.dims)]
    kept = dataset.set_coords(start).drop_vars(
        [name for name in others if dataset[name].ndim or "time" in str(name)] + constant
    )
    kept = kept.rename({start: "time"}) if start != "time" else kept
    series = {leads[at]: kept.isel(dict.fromkeys(along, at)) for at in np.argsort(leads) if leads[at] > 0}
    member = next((name for name in _MEMBERS if name in kept.dims), None)
    if member and not kept.sizes[member]:
        raise UserError(f'The ensemble in {origin} has no members: its "{member}" is empty.')
    members = [{member: at} for at in range(kept.sizes[member])] if member else [{}]
    return Layout(series, step, int(start == FIRST_DAY), members)


def _step_between(start: xr.DataArray, valid: xr.DataArray, lead: int, origin: str) -> Step | None:
    """From the first start, at that lead. Months differ in length, and are left to the truth."""
    first, later = (
        int(
            Timeline.of(
                decoded_times(xr.Variable("time", own.values.ravel()[:1], own.attrs), str(own.name), origin)
            ).seconds[0]
        )
        for own in (start, valid)
    )
    return Step(seconds=(later - first) // lead) if 0 < later - first < 28 * DAY * lead else None


def _leads(axis: xr.DataArray, stated_step: object, origin: str) -> tuple[list[int], Step | None]:
    """In whole steps."""
    if axis.name == OCEANBENCH_LEAD and axis.dtype.kind in "iuf":
        return [int(index) + 1 for index in axis.values.ravel()], Step(seconds=DAY)
    values = xr.coders.CFTimedeltaCoder(decode_via_units=True).decode(axis.variable.to_base_variable()).values.ravel()
    if values.dtype.kind == "m":
        seconds = np.rint(values / np.timedelta64(1, "s")).astype(int)
        step = int(np.gcd.reduce(seconds)) or 1
        return (seconds // step + (axis.name == OCEANBENCH_LEAD)).tolist(), Step(seconds=step)
    if axis.name != "lead" or values.dtype.kind not in "iuf" or (values % 1).any():
        raise UserError(f'The "{axis.name}" of {origin} is not a span of time. Give it units such as "hours".')
    return values.astype(int).tolist(), Step.parse(str(stated_step)) if stated_step else None
