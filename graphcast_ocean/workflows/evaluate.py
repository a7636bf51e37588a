"""`evaluate`: scores runs and forecasts, and writes the report."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from graphcast_ocean.console import log
from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.split import Period
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.cases import MODEL, Cases, shared_cases
from graphcast_ocean.evaluation.contender import with_standard_names
from graphcast_ocean.evaluation.forecasts import named, path_of
from graphcast_ocean.evaluation.oceanbench.diagnostics import diagnostics_for
from graphcast_ocean.evaluation.regions import parse_regions
from graphcast_ocean.evaluation.runs import RunForecast
from graphcast_ocean.evaluation.saved import Forecast, SavedForecast
from graphcast_ocean.evaluation.truth import open_truth
from graphcast_ocean.evaluation.verification import verify
from graphcast_ocean.model.run import is_run
from graphcast_ocean.report.page import write_report
from graphcast_ocean.report.sections import Section
from graphcast_ocean.report.verdict import verdict

if TYPE_CHECKING:
    from graphcast_ocean.model.model import Model

    Subject = Model | Forecast

DEFAULT_STEPS = 10


def evaluate(
    subject: "Subject | Sequence[Subject] | Mapping[str, Subject]",
    out: str | os.PathLike[str],
    data: Data | None = None,
    steps: int | None = None,
    *,
    period: str | Period | None = None,
    every: int = 1,
    parent: Data | None = None,
    regions: Sequence[str] = (),
    oceanbench: bool = True,
) -> pd.DataFrame:
    """Writes report.html, scores.csv and spectra.csv into `out`, and returns the scores.

    `subject` is a run or a forecast, a list of them, or a dict of them by name. A run is scored on its own data's test
    period unless `data` or `period` say otherwise, from `every` so many starts. `period` is "train", "validation",
    "test", or the first and last time. Each of `regions` is a known name or "NAME=SOUTH,NORTH,WEST,EAST".
    Daily ocean forecasts also get oceanbench.csv, unless `oceanbench` is false.
    """
    if every < 1 or (steps is not None and steps < 1):
        raise UserError("steps and every must be at least 1.")
    if blocking := [place for place in (Path(out), *Path(out).parents) if place.is_file()]:
        raise UserError(f"{blocking[0]} is a file; the report needs a folder.")
    subjects, boxes = named(subject), parse_regions(regions)
    cases = _cases(subjects, data, steps, period, every, parent)
    verification = verify(cases, boxes, diagnostics_for(cases) if oceanbench else None)
    sections = [Section(verification, sums) for sums in verification.variables]
    title = (path_of(subjects[MODEL]) or Path("Forecast")).name if list(subjects) == [MODEL] else ", ".join(subjects)
    write_report(sections, title, Path(out))
    for section in sections:
        log.info(f"{section.variable.name}: {verdict(section)}")
    return verification.scores


def _cases(
    subjects: dict[str, Any],
    data: Data | None,
    steps: int | None,
    period: str | Period | None,
    every: int,
    parent: Data | None,
) -> Cases:
    saved = {name: SavedForecast(subject) for name, subject in subjects.items() if not _is_run(subject)}
    longest = steps or min((max(forecast.leads) for forecast in saved.values()), default=DEFAULT_STEPS)
    runs = {
        name: RunForecast(_model(subject), data, longest, period, parent)
        for name, subject in subjects.items()
        if name not in saved
    }
    if runs:
        truth, period = with_standard_names(next(iter(runs.values())).record.archive), None
    elif data is None:
        raise UserError("To score a forecast, give the truth as --data.")
    elif isinstance(period, str) or parent is not None:
        raise UserError("A named period and a parent apply to a run. For a forecast, give --period FIRST/LAST.")
    else:
        first = next(iter(saved.values()))
        truth = open_truth(data, first.grid, first.step)
    return shared_cases({name: saved.get(name) or runs[name] for name in subjects}, truth, steps, period, every)


def _is_run(subject: Any) -> bool:
    return (path := path_of(subject)) is not None and is_run(path)


def _model(run: "Model | str | os.PathLike[str]") -> "Model":
    # Flax takes a second to import, which scoring a file can do without.
    from graphcast_ocean.model.model import Model, load

    return run if isinstance(run, Model) else load(run)
