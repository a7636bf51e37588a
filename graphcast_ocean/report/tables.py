"""The page's tables: the scorecard, RMSE by lead, and OceanBench's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.evaluation.bootstrap import CONFIDENCE
from graphcast_ocean.evaluation.examples import MOST_LEADS, spread_over
from graphcast_ocean.evaluation.oceanbench.diagnostics import DRIFT, EASTWARD, MIXED_LAYER, NORTHWARD, Diagnostics
from graphcast_ocean.evaluation.scores import listed_level
from graphcast_ocean.report.sections import Section, system_name
from graphcast_ocean.report.style import level_name, number

_MOST_LEVELS = 13
_SHADE_STEPS = (0.01, 0.05, 0.1, 0.25)
_QUANTITIES = {
    "zos": "Sea surface height (m)",
    "thetao": "Temperature (°C)",
    "so": "Salinity (PSU)",
    "uo": "Zonal current (m/s)",
    "vo": "Meridional current (m/s)",
    MIXED_LAYER: "Mixed-layer depth (m)",
    EASTWARD: "Zonal geostrophic current (m/s)",
    NORTHWARD: "Meridional geostrophic current (m/s)",
    DRIFT: "Lagrangian drift deviation (km)",
}


class Cell(NamedTuple):
    text: str = ""
    style: str = ""
    hint: str = ""


class Table(NamedTuple):
    title: str
    leads: list[int]
    rows: list[tuple[list[str], list[Cell]]]
    """Each row's headings, and a cell for each lead."""


def scorecards(sections: Sequence[Section]) -> dict[str, list[Table]]:
    """For each region: every system against the best baseline, and every further system against the first."""
    verification, forecasters = sections[0].verification, sections[0].forecasters
    leads = spread_over(verification.cases.leads, MOST_LEADS)
    rows = verification.scores[verification.scores.lead.isin(leads)].fillna({"level": 0})
    rows = rows[rows.metric.str.match(r"rmse$|rmse_difference_(low|high)_")]
    values = dict(zip(zip(*(rows[key] for key in rows.columns[:-1]), strict=True), rows.value, strict=True))
    baselines = sections[0].sums.baselines.names
    matches = [(name, baselines, "the best baseline") for name in forecasters if baselines]
    matches += [(name, forecasters[:1], forecasters[0]) for name in forecasters[1:]]

    def cell(name: str, rivals: list[str], place: tuple[Any, ...]) -> Cell:
        rival = min(rivals, key=lambda rival: values.get((rival, *place, "rmse"), np.inf))
        own, theirs = (values.get((system, *place, "rmse"), np.nan) for system in (name, rival))
        if not theirs > 0:
            return Cell()
        change = own / theirs - 1
        low, high = (values.get((name, *place, f"rmse_difference_{end}_vs_{rival}"), np.nan) for end in ("low", "high"))
        hint = f"RMSE {number(own)}, against {number(theirs)} for {system_name(rival, verification)}"
        hint += f". {CONFIDENCE:.0%} interval of the difference: {number(low)} to {number(high)}" * bool(low <= high)
        style = f"{'better' if change < 0 else 'worse'}{np.searchsorted(_SHADE_STEPS, abs(change))}"
        text = (
            f"×{number(change + 1)}"
            if change >= 9.995
            else f"{change:+.0%}"
            if abs(change) >= 0.01
            else f"{change:+.1%}"
        )
        return Cell(text.replace("-", "−").removesuffix("%"), style if low > 0 or high < 0 else "chance", hint)

    def card(name: str, rivals: list[str], region: str) -> list[tuple[list[str], list[Cell]]]:
        return [
            ([variable.name, label], [cell(name, rivals, (variable.name, level, region, lead)) for lead in leads])
            for variable in (section.variable for section in sections)
            for level, label in spread_over(_levels(variable), _MOST_LEVELS)
        ]

    return {
        region: [Table(f"{name} against {what}", leads, card(name, rivals, region)) for name, rivals, what in matches]
        for region in (sections[0].sums.scores.regions if matches else ())
    }


def _levels(variable: Variable) -> list[tuple[float, str]]:
    """Each as `scores.csv` has it, and in words."""
    levels = [(listed_level(level), level_name(variable, at)) for at, level in enumerate(variable.levels)]
    return levels or [(0, "")]


def rmse_table(section: Section) -> Table:
    rmse = section.rmse.loc[spread_over(list(section.rmse.index), MOST_LEADS)]
    rows = [
        ([system_name(str(name), section.verification)], _cells(own, rmse.min(axis=1))) for name, own in rmse.items()
    ]
    return Table("", list(rmse.index), rows)


def oceanbench_table(diagnostics: Diagnostics) -> Table:
    scores = diagnostics.table().query("metric != 'missing_fraction'").fillna({"level": -1})
    leads, rows = spread_over(sorted(set(scores.lead)), MOST_LEADS), []
    for quantity, title in _QUANTITIES.items():
        for level, own in scores[scores.variable == quantity].groupby("level"):
            table = own.pivot(index="lead", columns="system", values="value")[own.system.unique()].reindex(leads)
            several = len(diagnostics.systems) > 1
            best = table.min(axis=1) if len(table.columns) > 1 else None
            rows += [
                ([title, "" if level == -1 else f"{level:.3g} m", *[str(name)] * several], _cells(values, best))
                for name, values in table.items()
            ]
    return Table("", leads, rows)


def _cells(values: pd.Series, best: pd.Series | None) -> list[Cell]:
    return [
        Cell(number(value), "best" if best is not None and value == best[lead] else "")
        for lead, value in values.items()
    ]
