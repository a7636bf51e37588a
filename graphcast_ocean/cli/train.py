from typing import Annotated

from typer import Option

from graphcast_ocean.cli.options import ExperimentFile, Overrides


def train(
    experiment: ExperimentFile,
    out: Annotated[str, Option(metavar="RUN", help="The run folder, on disk or on gs://.")],
    overrides: Overrides = None,
    profile: Annotated[bool, Option("--profile", help="Write a trace of three steps to RUN/profile.")] = False,
) -> None:
    """Train a model. The same command again resumes it."""
    from graphcast_ocean.training.experiment import Experiment

    # Read first, so that a mistake in the file is reported before JAX has loaded.
    settings = Experiment.read(experiment, overrides or ())
    from graphcast_ocean.parallel.cluster import is_leader
    from graphcast_ocean.training import job

    job.train(settings, out, profile=profile)
    if is_leader():
        print(f"Trained {out}")
