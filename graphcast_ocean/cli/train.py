from pathlib import Path
from typing import Annotated

from typer import Option

from graphcast_ocean.cli.options import ExperimentFile, Overrides


def train(
    experiment: ExperimentFile,
    out: Annotated[Path, Option(help="The run folder.")],
    overrides: Overrides = None,
) -> None:
    """Train a model. The same command again resumes it."""
    from graphcast_ocean.training.experiment import Experiment

    # Read first, so that a mistake in the file is reported before JAX has loaded.
    settings = Experiment.read(experiment, overrides or ())
    from graphcast_ocean.training import job

    job.train(settings, out)
    print(f"Trained {out}")
