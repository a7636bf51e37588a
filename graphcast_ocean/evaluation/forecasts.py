"""Scores forecasts that are already made, and returns tables."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from graphcast_ocean.console import log
from graphcast_ocean.data.opening import Data
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.baselines import BASELINES
from graphcast_ocean.evaluation.cases import MODEL, Cases, shared_cases
from graphcast_ocean.evaluation.oceanbench.diagnostics import diagnostics_for
from graphcast_ocean.evaluation.regions import parse_regions
from graphcast_ocean.evaluation.saved import Forecast, SavedForecast
from graphcast_ocean.evaluation.spectra import TRUTH
from graphcast_ocean.evaluation.truth import open_truth
from graphcast_ocean.evaluation.verification import verify

Forecasts = Forecast | Sequence[Forecast] | Mapping[str, Forecast]
_RESERVED = (*BASELINES, TRUTH, "")


def score(forecast: Forecasts, data: Data, *, regions: Sequence[str] = ()) -> pd.DataFrame:
    """The scores of one forecast or several, and of the baselines, with the columns of `scores.csv`.

    Each of `regions` is a known name such as "arctic", or "NAME=SOUTH,NORTH,WEST,EAST".
    """
    boxes = parse_regions(regions)
    return verify(_cases(forecast, data), boxes).scores


def score_oceanbench(forecast: Forecasts, data: Data) -> pd.DataFrame:
    """OceanBench's RMSD, mixed-layer depth, geostrophic currents and drift, with the columns of `scores.csv`."""
    cases = _cases(forecast, data)
    if (diagnostics := diagnostics_for(cases)) is None:
        raise UserError("OceanBench scores daily steps of thetao, so, uo, vo or zos that the data has too.")
    for block in cases.blocks():
        diagnostics.add(*block)
    for note in cases.notes + diagnostics.notes():
        log.warning(note)
    return diagnostics.table()


def _cases(forecasts: Forecasts, data: Data) -> Cases:
    systems = {name: SavedForecast(forecast) for name, forecast in named(forecasts).items()}
    first = next(iter(systems.values()))
    return shared_cases(systems, open_truth(data, first.grid, first.step), None)


def named(subjects: Any) -> dict[str, Any]:
    """One system is "model". Several are called after as much of their paths as tells them apart."""
    # A Dataset is a Mapping too.
    if isinstance(subjects, Mapping) and not hasattr(subjects, "dims"):
        names, listed = list(map(str, subjects)), list(subjects.values())
    else:
        listed = list(subjects) if isinstance(subjects, list | tuple) else [subjects]
        names = [MODEL] if len(listed) == 1 else _shortest_names(listed)
    if not listed:
        raise UserError("Give at least one run or forecast.")
    if taken := [name for name in names if name in _RESERVED or names.count(name) > 1]:
        raise UserError(f'"{taken[0]}" cannot name a system: it is given twice, or is a baseline\'s. Use --name.')
    return dict(zip(names, listed, strict=True))


def path_of(subject: Any) -> Path | None:
    place = subject if isinstance(subject, str | os.PathLike) else None if hasattr(subject, "dims") else subject.folder
    return None if place is None else Path(os.path.abspath(place))  # noqa: PTH100  (a link keeps the name it is given)


def _shortest_names(subjects: list[Any]) -> list[str]:
    paths = [path_of(subject) or Path(f"forecast {number}") for number, subject in enumerate(subjects, 1)]
    choices = [[path.stem if path.suffix in (".nc", ".zarr") else path.name for path in paths]]
    choices += [["/".join(path.parts[-depth:]) for path in paths] for depth in (1, 2, 3)] + [list(map(str, paths))]
    return next((names for names in choices if len(set(names) - {*_RESERVED}) == len(names)), choices[0])
