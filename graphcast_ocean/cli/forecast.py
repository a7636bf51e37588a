from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphcast_ocean.cli.options import DataPaths, Parent, SourcesFile, data_settings


def forecast(
    run: Annotated[Path, Argument(help="A run folder.")],
    steps: Annotated[int, Option(min=1, help="How many steps to forecast.")],
    out: Annotated[Path, Option(help="The forecast to write: .zarr or .nc.")],
    data: DataPaths = None,
    sources: SourcesFile = None,
    start: Annotated[
        list[str] | None,
        Option(metavar="TIME", help="The last input frame; may be repeated.  [default: latest]"),
    ] = None,
    parent: Parent = None,
    hold_boundary: Annotated[bool, Option("--hold-boundary", help="Keep a regional model's rim as it starts.")] = False,
    check_sizes: Annotated[bool, Option(help="Refuse fields far larger or smaller than in training.")] = True,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier forecast.")] = False,
) -> None:
    """Forecast from a trained or imported run."""
    settings = data_settings(data, sources)
    from graphcast_ocean.model.model import load

    load(run).forecast(
        settings,
        start or "latest",
        steps,
        out=out,
        overwrite=overwrite,
        parent=parent,
        hold_boundary=hold_boundary,
        check_sizes=check_sizes,
    ).close()
    print(f"Wrote {out}")
