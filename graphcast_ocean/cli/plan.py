from typing import Annotated

from typer import Option

from graphcast_ocean.cli.options import ExperimentFile, Overrides


def plan(
    experiment: ExperimentFile,
    devices: Annotated[int | None, Option(metavar="N", help="Plan for so many devices.  [default: those here]")] = None,
    memory: Annotated[
        float | None, Option(metavar="GIB", help="Plan for accelerators with this much memory each.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Show an experiment's parameters, FLOPs and memory, without training."""
    from graphcast_ocean.training.experiment import Experiment

    settings = Experiment.read(experiment, overrides or ())
    from graphcast_ocean.workflows import plan

    print(plan.plan(settings, devices=devices, memory_gib=memory))
