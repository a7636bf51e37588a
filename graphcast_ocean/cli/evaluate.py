from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from graphcast_ocean.cli.options import DataPaths, Parent, SourcesFile, TrustCode, data_settings
from graphcast_ocean.errors import UserError


def evaluate(
    subjects: Annotated[
        list[str],
        Argument(
            metavar="RUN|FORECAST...",
            help="Run folders, on disk or gs://, and forecasts: a .zarr or .nc, or a folder or quoted glob of them.",
        ),
    ],
    out: Annotated[str, Option(metavar="PATH", help="The folder for scores.csv and report.html.")],
    data: DataPaths = None,
    sources: SourcesFile = None,
    steps: Annotated[int | None, Option(min=1, help="Leads to score.  [default: up to 10, or a forecast's]")] = None,
    period: Annotated[str | None, Option(help="train, validation, test, or FIRST/LAST.  [default: test]")] = None,
    every: Annotated[int, Option(min=1, help="Use only every so many starts.")] = 1,
    name: Annotated[list[str] | None, Option(help="What to call each system, in order; may be repeated.")] = None,
    region: Annotated[
        list[str] | None,
        Option(help="Also score arctic, antarctic, ibi, nino34 or NAME=SOUTH,NORTH,WEST,EAST; may be repeated."),
    ] = None,
    tail: Annotated[
        float, Option(help="The share of the time that counts as extreme, on each side; 0 for none.")
    ] = 0.1,
    oceanbench: Annotated[bool, Option(help="Add OceanBench's diagnostics to daily ocean forecasts.")] = True,
    members: Annotated[int | None, Option(min=1, metavar="N", help="Score every run as an ensemble of N.")] = None,
    seed: Annotated[int | None, Option(min=0, help="As in `forecast`.")] = None,
    perturbation: Annotated[Literal["gaussian", "perlin"] | None, Option(help="As in `forecast`.")] = None,
    perturbation_scale: Annotated[float | None, Option(help="As in `forecast`.")] = None,
    parent: Parent = None,
    trust_code: TrustCode = False,
) -> None:
    """Score runs and forecasts beside each other and the baselines, and write a report."""
    if name and not len(name) == len(set(name)) == len(subjects):
        raise UserError(f"Give a different --name for each of the {len(subjects)} runs and forecasts, or none.")
    truth = data_settings(data, sources) if data or sources else None
    from graphcast_ocean.workflows import evaluate

    first, slash, last = (period or "").partition("/")
    evaluate.evaluate(
        dict(zip(name, subjects, strict=True)) if name else subjects,
        out,
        truth,
        steps,
        period=(first, last) if slash else period,
        every=every,
        parent=parent,
        regions=region or (),
        tail=tail,
        oceanbench=oceanbench,
        trust_code=trust_code,
        members=members,
        seed=seed,
        perturbation=perturbation,
        perturbation_scale=perturbation_scale,
    )
    print(f"Open {Path(out, 'report.html')}")
