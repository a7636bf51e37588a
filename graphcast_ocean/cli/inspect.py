from typing import Annotated

from typer import Argument, Option

from graphcast_ocean.cli.options import SourcesFile, data_settings


def inspect(
    paths: Annotated[list[str] | None, Argument(metavar="DATA|MESH|RUN", help="What to describe.")] = None,
    sources: SourcesFile = None,
    experiment: Annotated[bool, Option("--experiment", help="Print an experiment file to start from instead.")] = False,
) -> None:
    """Say what is understood of a data set, a mesh or a run."""
    from graphcast_ocean.workflows.inspection import describe
    from graphcast_ocean.workflows.starting_experiment import starting_experiment

    print((starting_experiment if experiment else describe)(data_settings(paths, sources)))
