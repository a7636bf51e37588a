"""Writes `scores.csv` and a `report.html` that needs no other file."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.evaluation.verification import Verification, surface_level
from graphcast_ocean.files import write_text
from graphcast_ocean.report.figures import example_maps, score_curves
from graphcast_ocean.report.verdict import by_lead, system_name, verdict

_MOST_COLUMNS = 12


def write_report(verification: Verification, title: str, folder: Path) -> None:
    scores = verification.scores
    # A spreadsheet would run a variable name that looks like a formula.
    inert = scores.assign(variable=scores.variable.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    sections = [_section(verification, variable) for variable in verification.scored_variables]
    page = environment.get_template("report.html.jinja").render(
        title=title, verification=verification, sections=sections
    )
    write_text(folder / "scores.csv", inert.to_csv(index=False, float_format="%.7g", lineterminator="\n"))
    write_text(folder / "report.html", page)


def _section(verification: Verification, variable: Variable) -> dict[str, Any]:
    rmse = by_lead(verification.scores, variable.name, "rmse")
    rmse = rmse.iloc[np.unique(np.linspace(0, len(rmse) - 1, _MOST_COLUMNS).round().astype(int))]
    example = verification.examples.get(variable.name)
    return {
        "variable": variable,
        "verdict": verdict(verification, variable.name),
        "curves": score_curves(verification, variable),
        "leads": list(rmse.index),
        "rows": {
            system_name(str(system), verification): list(zip(values, values == rmse.min(axis=1), strict=True))
            for system, values in rmse.items()
        },
        "example": example,
        "level": variable.vertical and variable.vertical[[surface_level(variable)]],
        "maps": example and example_maps(example, variable, verification.grid),
    }
