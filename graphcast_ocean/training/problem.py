"""Reads an experiment's task and split on its data, filling in what was left open."""

from dataclasses import dataclass

import numpy as np

from graphcast_ocean.data.channels import Channels, size_of
from graphcast_ocean.data.cycle import RELIABLE_YEARS, cycle_for
from graphcast_ocean.data.domain import find_domain
from graphcast_ocean.data.field import Archive
from graphcast_ocean.data.opening import open_archive
from graphcast_ocean.data.record import Record, clock_of
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.split import SplitSettings, resolve_split, ticks_in, window_starts, years_of
from graphcast_ocean.data.statistics import Statistics, cached_statistics
from graphcast_ocean.data.task import default_computed, task_variables, variable_of
from graphcast_ocean.data.timeline import Clock, Step, Ticks
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.model.run import Run
from graphcast_ocean.training.experiment import Experiment


@dataclass(frozen=True, eq=False)
class Problem:
    experiment: Experiment
    record: Record
    parent: Run | None = None
    """The run that a new one starts from."""
    is_transfer: bool = False
    """Whether that run has other variables, points or another mesh."""

    def ticks(self, period: str) -> Ticks:
        bounds = getattr(self.experiment.split, period)
        return ticks_in(self.record.clock, bounds) if bounds else self.record.clock.ticks[:0]

    def starts(self, period: str, rollout: int) -> tuple[Starts, int]:
        """The period's windows, and how many a gap has spoilt. Only training keeps its history inside it."""
        starts, skipped = window_starts(self.record, self.ticks(period), rollout, history_inside=period == "train")
        if period == "train" and not len(starts):
            channels = self.record.channels
            raise UserError(
                f"split.train = {list(self.experiment.split.train or ())} has no "
                f"{channels.history + rollout} frames in a row, "
                f"{channels.step} apart, with every variable: {channels.history} to read and {rollout} to predict."
            )
        return starts, skipped

    def statistics(self) -> Statistics:
        return cached_statistics(
            self.record, self.ticks("train"), self.experiment.task, self.experiment.loader.scheduler
        )

    def blank_statistics(self) -> Statistics:
        """With only the shapes of the real ones, so that a job is sized before the hours that those can take."""
        record, task = self.record, self.experiment.task
        years, seasonal = years_of(record.clock, self.ticks("train")), task.normalisation == "seasonal"
        cycle, points = cycle_for(record.clock, years, task.harmonics), len(record.domain.points)
        predicted = size_of(record.channels.predicted)

        def ones(*shape: int, dtype: type = np.float32) -> np.ndarray:
            return np.broadcast_to(np.ones((), dtype), shape)

        each, local = ones(size_of(record.channels.variables)), ones(predicted, points if seasonal else 1)
        varies, climatology = ones(predicted, points, dtype=bool), ones(predicted, cycle.size, points)
        return Statistics(
            each, each, each, each, ones(predicted), local, local, varies, climatology, cycle, seasonal, years
        )


def define_problem(
    experiment: Experiment, archive: Archive | None = None, grid: Grid | None = None, like: Channels | None = None
) -> Problem:
    """A transfer gives its data, the part of it to use, and the channels whose way of reading is to be kept."""
    archive, task = archive or open_archive(experiment.data), experiment.task
    state = [variable_of(archive, name, "state", task) for name in task.state]
    clock = clock_of(archive, state, Step.parse(task.step) if task.step else None)
    split = split_for(experiment, clock)
    training = ticks_in(clock, split.periods()["train"])
    years = years_of(clock, training)
    task = task.with_defaults(
        step=str(clock.step),
        # The mesh networks are told where each point is in any case.
        computed=(*default_computed(clock.step, years), *["coordinates"] * (not experiment.network.has_mesh)),
        normalisation="seasonal" if years >= RELIABLE_YEARS else "level",
        harmonics=cycle_for(clock, years).yearly,
    )
    with_history = {variable.name for variable in like.variables if variable.with_history} if like else set()
    channels = Channels(
        variables=tuple(
            variable.replace(with_history=variable.role == "forcing" and variable.name in with_history)
            for variable in task_variables(task, archive)
        ),
        inputs=like.inputs if like else "differences",
        prediction=task.prediction,
        history=task.history,
        step=str(clock.step),
        boundary=task.boundary,
        boundary_from_parent=experiment.data.parent is not None,
    )
    if channels.boundary_from_parent and not task.boundary:
        raise UserError("data.parent needs task.boundary, the width in cells of the rim that the parent supplies.")
    domain = find_domain(archive, channels, clock, training, grid or archive.grid)
    return Problem(
        experiment.replace(task=task, split=split),
        Record(archive, channels, domain, experiment.loader.threads),
    )


def split_for(experiment: Experiment, clock: Clock) -> SplitSettings:
    rollout = max((stage.rollout for stage in experiment.training.stages or ()), default=1)
    frames_per_step = clock.stride // clock.spacing.ticks(clock.unit)
    return resolve_split(experiment.split, clock.timeline, rollout * frames_per_step + 1)
