"""Scores runs and forecasts, and returns tables without writing anything."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from graphcast_ocean.console import log
from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.split import Period
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.extremes import DEFAULT_TAIL
from graphcast_ocean.evaluation.regions import parse_regions
from graphcast_ocean.evaluation.subjects import cases_of, named
from graphcast_ocean.evaluation.verification import verify

if TYPE_CHECKING:
    from graphcast_ocean.evaluation.subjects import Subjects


def score(
    forecast: "Subjects",
    data: Data | None = None,
    steps: int | None = None,
    *,
    period: str | Period | None = None,
    every: int = 1,
    parent: Data | None = None,
    regions: Sequence[str] = (),
    tail: float = DEFAULT_TAIL,
    trust_code: bool = False,
    **ensemble: Any,
) -> pd.DataFrame:
    """The table that `evaluate` writes as `scores.csv`, from the same arguments, without the cost of a report."""
    boxes = parse_regions(regions)
    cases = cases_of(named(forecast), data, steps, period, every, parent, trust_code, **ensemble)
    return verify(cases, boxes, pictures=False, tail=tail).scores


def score_oceanbench(forecast: "Subjects", data: Data) -> pd.DataFrame:
    """OceanBench's RMSD, mixed-layer depth, geostrophic currents and drift, with the columns of `scores.csv`."""
    # It imports JAX, which scoring a file does not need.
    from graphcast_ocean.evaluation.oceanbench.diagnostics import diagnostics_for

    cases = cases_of(named(forecast), data)
    if (diagnostics := diagnostics_for(cases)) is None:
        raise UserError(
            "OceanBench scores daily steps of thetao (°C), so, uo, vo (m/s) or zos (m) that the data has too."
        )
    for block in cases.blocks():
        diagnostics.add(*block)
    for note in cases.notes + diagnostics.notes():
        log.warning(note)
    return diagnostics.table()
