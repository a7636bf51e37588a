from pathlib import Path
from typing import Annotated

from typer import Option

from graphcast_ocean.cli.options import ExperimentFile, Overrides


def prepare(
    experiment: ExperimentFile,
    out: Annotated[Path, Option(help="The store to write.")],
    overrides: Overrides = None,
) -> None:
    """Copy what an experiment reads into a local store. The same command again resumes."""
    from graphcast_ocean.workflows import prepare

    print(f"Prepared {out}. Train from it with {prepare.prepare(experiment, out, overrides or ())}")
