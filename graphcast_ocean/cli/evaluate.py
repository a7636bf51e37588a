from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphcast_ocean.cli.options import DataPaths, Parent, SourcesFile, data_settings


def evaluate(
    subject: Annotated[Path, Argument(metavar="RUN|FORECAST", help="A run folder, or a forecast's .zarr or .nc.")],
    out: Annotated[Path, Option(help="The folder for scores.csv and report.html.")],
    data: DataPaths = None,
    sources: SourcesFile = None,
    steps: Annotated[int | None, Option(min=1, help="Leads to score.  [default: 10, or all of a forecast's]")] = None,
    period: Annotated[str | None, Option(help="train, validation, test, or FIRST/LAST.  [default: test]")] = None,
    every: Annotated[int, Option(min=1, help="Use only every so many starts.")] = 1,
    parent: Parent = None,
) -> None:
    """Score a run or a forecast beside persistence and climatology, and write a report."""
    truth = data_settings(data, sources) if data or sources else None
    from graphcast_ocean.workflows import evaluate

    first, slash, last = (period or "").partition("/")
    evaluate.evaluate(subject, out, truth, steps, period=(first, last) if slash else period, every=every, parent=parent)
    print(f"Open {out / 'report.html'}")
