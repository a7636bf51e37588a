"""Writes the tables of scores, and a `report.html` that needs no other file."""

from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from graphcast_ocean.evaluation.bootstrap import CONFIDENCE
from graphcast_ocean.evaluation.spectra import TRUTH
from graphcast_ocean.files import written_whole
from graphcast_ocean.report import maps
from graphcast_ocean.report.charts import score_charts, training_charts
from graphcast_ocean.report.sections import Section, system_name
from graphcast_ocean.report.spreadsheets import inert_csv
from graphcast_ocean.report.style import level_name, lines, units
from graphcast_ocean.report.tables import oceanbench_table, rmse_table, scorecards
from graphcast_ocean.report.tails import ensemble_charts, extreme_charts
from graphcast_ocean.report.verdict import verdict
from graphcast_ocean.report.weights import weight_maps

_OCEANBENCH = "oceanbench.csv"


def write_report(sections: Sequence[Section], title: str, folder: Path) -> None:
    """Everything is made before anything is written, so a failure leaves an earlier report as it was."""
    verification = sections[0].verification
    tables = {"scores.csv": verification.scores, "spectra.csv": verification.spectra}
    tables |= {_OCEANBENCH: verification.diagnostics.table()} if verification.diagnostics else {}
    files = {name: inert_csv(table) for name, table in tables.items()} | {"report.html": _page(sections, title)}
    with ExitStack() as drafts:
        for name, text in files.items():
            drafts.enter_context(written_whole(folder / name)).write_text(text, encoding="utf-8")
    if _OCEANBENCH not in files:
        # Left by an earlier report, it would pass for part of this one.
        (folder / _OCEANBENCH).unlink(missing_ok=True)


def _page(sections: Sequence[Section], title: str) -> str:
    verification, forecasters, points = sections[0].verification, sections[0].forecasters, sections[0].sums.points
    cases, diagnostics, styles = verification.cases, verification.diagnostics, lines(forecasters)
    histories = {name: _history(own.folder) for name, own in cases.systems.items() if own.folder}
    drawn = [*forecasters, *sections[0].sums.baselines.names, TRUTH]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        title=title,
        version=version("graphcast-ocean"),
        confidence=f"{CONFIDENCE:.0%}",
        cases=cases,
        period=cases.clock.stamps(cases.starts),
        legend={name: (system_name(name, verification), styles[name]) for name in drawn},
        scorecards=scorecards(sections),
        oceanbench=diagnostics and {"table": oceanbench_table(diagnostics), "notes": diagnostics.notes()},
        sections=[_section(section) for section in sections],
        outline=maps.map_outline(points.grid, points.wet) | {"frame": maps.FRAME},
        runs=[name for name, history in histories.items() if len(history)],
        training=training_charts(histories, forecasters),
        weights={
            name: found
            for name, own in cases.systems.items()
            if own.folder and (found := weight_maps(own.folder, own.variables, cases.grid))
        },
        ensembles=sections[0].ensembles,
    )


def _history(run: Path) -> pd.DataFrame:
    # That module imports TensorBoard's writer and its cloud clients, which a report on files can do without.
    from graphcast_ocean.training.metrics import read_metrics

    return pd.DataFrame(read_metrics(run))


def _section(section: Section) -> dict[str, Any]:
    variable = section.variable
    return {
        "variable": variable,
        "units": units(variable),
        "verdict": verdict(section),
        "charts": score_charts(section),
        "further": {"Extremes": extreme_charts(section), "Ensemble": ensemble_charts(section)},
        "rmse": rmse_table(section),
        "level": level_name(variable, section.sums.level),
        "maps": maps.map_frames(section),
    }
