"""`train`: from an experiment to a finished run folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
from filelock import FileLock, Timeout

from graphcast_ocean.console import log
from graphcast_ocean.data.loader import Loader
from graphcast_ocean.data.samples import Sampler, Starts, parent_record
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import is_occupied, write_text
from graphcast_ocean.graph.edges import connect
from graphcast_ocean.model.assembly import architecture_of, forecaster_of, open_for
from graphcast_ocean.model.inputs import check_inputs
from graphcast_ocean.model.model import Model
from graphcast_ocean.model.run import Run, is_run, load_weights, save_weights
from graphcast_ocean.parallel.compilation import use_compilation_cache
from graphcast_ocean.training.experiment import Experiment, as_experiment
from graphcast_ocean.training.loop import Trainer
from graphcast_ocean.training.objective import Objective
from graphcast_ocean.training.optimiser import make_optimiser
from graphcast_ocean.training.origins import new_run, resumed_run
from graphcast_ocean.training.problem import Problem
from graphcast_ocean.training.schedule import Schedule

_LOCK, _INITIAL = ".graphcast-ocean.lock", "initial"


def train(
    experiment: Experiment | str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Iterable[str] = (),
) -> Model:
    """Trains into the folder `out`, or resumes the run that is there. `overrides` are as for `--set`."""
    requested, folder = as_experiment(experiment, overrides), Path(out)
    use_compilation_cache()
    with _claimed(folder):
        resuming = is_run(folder)
        run, problem = resumed_run(requested, folder) if resuming else new_run(requested)
        edges = connect(run.mesh, problem.record.domain.points, run.manifest.edges)
        run = replace(run, manifest=run.manifest.replace(edges=run.manifest.edges.with_defaults(**edges.scales)))
        settings = problem.experiment.training
        domain = problem.record.domain
        architecture = architecture_of(run)
        schedule, sampler = Schedule.of(settings), _sampler(run, problem)
        training, validation = _windows(problem, sampler, schedule)
        if settings.init and not resuming:
            check_inputs(sampler, run.statistics, training[0][:1], 1)
        forecaster = forecaster_of(run, domain, problem.experiment.compute, edges)
        objective = Objective.create(forecaster, run.channels, domain, run.statistics)
        loader = Loader(sampler, problem.experiment.loader, _ticks_read(problem, schedule, training, validation))
        if not resuming:
            _begin(run, problem.experiment, folder)
        # A fine-tuned run keeps its first weights, so that it resumes even if its parent has changed or gone.
        weights = (
            jax.device_put(load_weights(folder / _INITIAL))
            if settings.init
            else architecture.initial_weights(settings.seed)
        )
        log.info(
            f"{sum(weight.size for weight in weights.values()):,} parameters; {len(domain.points):,} wet points, "
            f"{len(run.mesh):,} mesh nodes; {len(training[0]):,} training and {len(validation):,} validation samples; "
            f"{problem.experiment.compute.precision} on {jax.default_backend()}."
        )
        Trainer(folder, schedule, architecture, make_optimiser(settings), objective, loader, training, validation).run(
            weights
        )
    return Model(folder)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """The lock dies with its holder. Its file marks the folder as ours even before the run is written."""
    if is_occupied(folder) and not is_run(folder) and not (folder / _LOCK).exists():
        raise UserError(f"{folder} exists and is not a run folder. Choose another --out.")
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is training {folder}.") from None
    try:
        with lock:
            yield
    finally:
        if {entry.name for entry in folder.iterdir()} <= {_LOCK}:
            (folder / _LOCK).unlink(missing_ok=True)
            with suppress(OSError):
                if created:
                    folder.rmdir()
        elif not is_run(folder):
            (folder / _LOCK).touch()


def _begin(run: Run, experiment: Experiment, folder: Path) -> None:
    if experiment.training.init:
        save_weights(folder / _INITIAL, load_weights(Path(experiment.training.init)))
    write_text(folder / "experiment.toml", experiment.to_toml())
    run.save(folder)


def _sampler(run: Run, problem: Problem) -> Sampler:
    parent = problem.experiment.data.parent
    return Sampler(problem.record, run.cycle, parent_record(problem.record, open_for(run, parent)) if parent else None)


def _windows(problem: Problem, sampler: Sampler, schedule: Schedule) -> tuple[list[Starts], Starts]:
    """The starts of each stage, and those of validation."""
    wanted = [
        *(("train", stage.rollout) for stage in schedule.stages),
        ("validation", schedule.longest_rollout),
    ]
    found = []
    for period, rollout in wanted:
        starts, skipped = problem.starts(period, rollout)
        if skipped and (period, rollout) in (wanted[0], wanted[-1]):
            log.warning(
                f"Skipped {skipped:,} of {skipped + len(starts):,} windows in split.{period}, which span a gap in time."
            )
        if sampler.parent:
            ticks = np.unique(problem.record.clock.around(starts, 1, rollout))
            if (absent := ticks[~sampler.parent.has(problem.record.channels.of("state"), ticks)]).size:
                raise UserError(
                    f"data.parent lacks {problem.record.clock.label(absent[0])}, which split.{period} needs."
                )
        found.append(starts)
    *training, validation = found
    if not len(validation):
        log.warning("There is no validation window, so the run keeps its last weights rather than its best.")
    count = min(len(validation), problem.experiment.training.validation_samples or 0)
    return training, validation[np.linspace(0, len(validation) - 1, count).round().astype(int)]


def _ticks_read(problem: Problem, schedule: Schedule, training: list[Starts], validation: Starts) -> np.ndarray:
    record = problem.record
    rollouts = [*(stage.rollout for stage in schedule.stages), schedule.longest_rollout]
    windows = zip([*training, validation], rollouts, strict=True)
    return np.unique(
        np.concatenate([record.clock.around(s, 1 - record.channels.history, n).ravel() for s, n in windows])
    )
