"""`evaluate`: scores a run or a forecast, and writes the report."""

import os
from pathlib import Path

import pandas as pd
import xarray as xr

from graphcast_ocean.console import log
from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.split import Period
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.forecasts import Forecast, verify_forecast
from graphcast_ocean.evaluation.runs import verify_run
from graphcast_ocean.model.model import Model, load
from graphcast_ocean.model.run import is_run
from graphcast_ocean.report.page import write_report
from graphcast_ocean.report.verdict import verdict

DEFAULT_STEPS = 10


def evaluate(
    subject: Model | Forecast,
    out: str | os.PathLike[str],
    data: Data | None = None,
    steps: int | None = None,
    *,
    period: str | Period | None = None,
    every: int = 1,
    parent: Data | None = None,
) -> pd.DataFrame:
    """Writes scores.csv and report.html into `out`, and returns the scores.

    A run is scored on its own data's test period unless `data` or `period` say otherwise, from `every` so many
    starts. `period` is "train", "validation", "test", or the first and last time.
    """
    if every < 1 or (steps is not None and steps < 1):
        raise UserError("steps and every must be at least 1.")
    if Path(out).is_file():
        raise UserError(f"{out} is a file; the report needs a folder.")
    if not isinstance(subject, Model | xr.Dataset) and is_run(Path(subject)):
        subject = load(subject)
    if isinstance(subject, Model):
        title = subject.folder.resolve().name
        verification = verify_run(subject, data, steps or DEFAULT_STEPS, period, every, parent)
    elif data is None:
        raise UserError("That is not a run folder. To score a forecast, give the truth as --data.")
    elif period or every > 1 or parent is not None:
        raise UserError("period, every and parent apply to a run; a forecast has its starts already.")
    else:
        title = "Forecast" if isinstance(subject, xr.Dataset) else Path(subject).name
        verification = verify_forecast(subject, data, steps)
    write_report(verification, title, Path(out))
    for variable in verification.scored_variables:
        log.info(verdict(verification, variable.name).text)
    return verification.scores
