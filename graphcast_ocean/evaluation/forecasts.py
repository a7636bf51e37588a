"""Scores a forecast that is already made."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from graphcast_ocean.data.axes import archive_of
from graphcast_ocean.data.channels import Channels, with_spans
from graphcast_ocean.data.domain import find_domain
from graphcast_ocean.data.matching import check_grid, match_variable
from graphcast_ocean.data.opening import Data, open_archive
from graphcast_ocean.data.record import Record, clock_of
from graphcast_ocean.data.task import TaskSettings, variable_of
from graphcast_ocean.data.timeline import Step, Timeline
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.climate import fit_climatology
from graphcast_ocean.evaluation.verification import Verification, verify
from graphcast_ocean.model.rollout import Frames

Forecast = xr.Dataset | str | os.PathLike[str]
_BLOCK_BYTES = 32 << 20


def score(forecast: Forecast, data: Data) -> pd.DataFrame:
    """RMSE, bias and ACC by lead, for the forecast and the baselines, with the columns of `scores.csv`."""
    return verify_forecast(forecast, data, None).scores


def verify_forecast(forecast: Forecast, data: Data, steps: int | None) -> Verification:
    dataset = _opened(forecast)
    leads = [int(lead) for lead in np.sort(dataset.lead.values) if steps is None or lead <= steps]
    if steps and steps > max(leads, default=0):
        raise UserError(f"The forecast has {int(dataset.lead.max())} steps, not {steps}.")
    # At one lead, a forecast is a series along its starts like any other data.
    series = dataset.drop_vars("valid_time", errors="ignore").rename(init_time="time")
    by_lead = {lead: archive_of(series.sel(lead=lead, drop=True), "the forecast") for lead in leads}
    first = by_lead[leads[0]]
    variables = tuple(variable_of(first, name, "state", TaskSettings()) for name in first.fields)
    init_times = Timeline.of(np.sort(dataset.init_time.values))
    step = Step.parse(dataset.attrs["step"]) if "step" in dataset.attrs else None
    truth = open_archive(data, first.grid, step)
    check_grid(truth, first.grid)
    clock = clock_of(truth, variables, step)
    if init_times.calendar != clock.timeline.calendar:
        raise UserError(
            f"The forecast has the {init_times.calendar} calendar, and {truth.name} the {clock.timeline.calendar} one."
        )
    starts = init_times.ticks(clock.unit)
    channels = Channels(
        variables=variables,
        history=1,
        step=str(clock.step),
        boundary=int(dataset.attrs.get("boundary_cells", 0)),
    )
    domain = find_domain(first, channels, clock, starts, first.grid)
    record = Record(truth, channels, domain)

    def frames() -> Iterator[Frames]:
        size = max(1, _BLOCK_BYTES // record.frame_bytes(variables))
        for own in (slice(start, min(start + size, len(starts))) for start in range(0, len(starts), size)):
            for lead, archive in by_lead.items():
                values = np.empty((own.stop - own.start, *domain.mask.shape), np.float32)
                for variable, span in with_spans(variables):
                    physical = values[:, span][:, : variable.level_count]
                    match_variable(archive, variable).point_reader(domain.points)(
                        np.arange(own.start, own.stop), physical
                    )
                    values[:, span] = variable.encoded(physical)
                    if not np.isfinite(values[:, span][:, domain.mask[span]]).all():
                        raise UserError(
                            f'The forecast of "{variable.name}" has no value at some wet points at lead {lead}.'
                        )
                yield Frames(own, lead, values)

    period = dataset.attrs.get("training_period")
    return verify(
        frames(),
        record,
        starts,
        fit_climatology(record, starts, tuple(period.split("/")) if period else None),
    )


def _opened(forecast: Forecast) -> xr.Dataset:
    if isinstance(forecast, xr.Dataset):
        dataset = forecast
    elif not Path(forecast).exists():
        raise UserError(f"{forecast} does not exist.")
    else:
        try:
            dataset = xr.open_dataset(forecast, engine="zarr" if Path(forecast).is_dir() else "netcdf4", cache=False)
        except (OSError, ValueError):
            raise UserError(f"{forecast} is neither a run folder nor a forecast in Zarr or NetCDF.") from None
    if not {"init_time", "lead"} <= set(dataset.coords):
        raise UserError("A forecast needs the dimensions init_time and lead.")
    return dataset.expand_dims([name for name in ("init_time", "lead") if name not in dataset.dims])
