"""`evaluate`: scores runs and forecasts, and writes the report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from graphcast_ocean.console import log
from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.split import Period
from graphcast_ocean.evaluation.cases import MODEL
from graphcast_ocean.evaluation.extremes import DEFAULT_TAIL
from graphcast_ocean.evaluation.locations import path_of
from graphcast_ocean.evaluation.oceanbench.diagnostics import diagnostics_for
from graphcast_ocean.evaluation.regions import parse_regions
from graphcast_ocean.evaluation.subjects import cases_of, named
from graphcast_ocean.evaluation.verification import verify
from graphcast_ocean.files import check_writable
from graphcast_ocean.report.page import write_report
from graphcast_ocean.report.sections import Section
from graphcast_ocean.report.verdict import verdict

if TYPE_CHECKING:
    from graphcast_ocean.evaluation.subjects import Subjects


def evaluate(
    subject: "Subjects",
    out: str | os.PathLike[str],
    data: Data | None = None,
    steps: int | None = None,
    *,
    period: str | Period | None = None,
    every: int = 1,
    parent: Data | None = None,
    regions: Sequence[str] = (),
    tail: float = DEFAULT_TAIL,
    oceanbench: bool = True,
    trust_code: bool = False,
    **ensemble: Any,
) -> pd.DataFrame:
    """Writes report.html, scores.csv and spectra.csv into `out`, and returns the scores.

    `subject` is a run or a forecast, a list of them, or a dict of them by name. A run is scored on its own data's test
    period unless `data` or `period` say otherwise, from `every` so many starts. `period` is "train", "validation",
    "test", or the first and last time. Each of `regions` is a known name or "NAME=SOUTH,NORTH,WEST,EAST".
    An extreme is what a cell exceeded in the share `tail` of the training period; 0 scores no extremes.
    With `members`, and optionally `seed`, `perturbation` and `perturbation_scale`, every run is an ensemble.
    Daily ocean forecasts also get oceanbench.csv, unless `oceanbench` is false.
    """
    check_writable(f"{out}/report.html")
    subjects, boxes = named(subject), parse_regions(regions)
    cases = cases_of(subjects, data, steps, period, every, parent, trust_code, **ensemble)
    verification = verify(cases, boxes, diagnostics_for(cases) if oceanbench else None, tail=tail)
    sections = [Section(verification, sums) for sums in verification.variables]
    title = (path_of(subjects[MODEL]) or Path("Forecast")).name if list(subjects) == [MODEL] else ", ".join(subjects)
    write_report(sections, title, Path(out))
    for note in verification.diagnostics.notes() if verification.diagnostics else ():
        log.warning(note)
    for section in sections:
        log.info(f"{section.variable.name}: {verdict(section)}")
    return verification.scores
