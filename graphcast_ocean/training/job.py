"""`train`: from an experiment to a finished run folder."""

import os
from collections.abc import Iterable
from dataclasses import replace

import jax
import numpy as np

from graphcast_ocean.console import log
from graphcast_ocean.data.loader import Loader
from graphcast_ocean.data.samples import Sampler, Starts, parent_record
from graphcast_ocean.data.stores import digest
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import write_text
from graphcast_ocean.graph.edges import connect
from graphcast_ocean.model.assembly import architecture_of, open_for
from graphcast_ocean.model.buckets import local_run
from graphcast_ocean.model.forecaster import Forecaster
from graphcast_ocean.model.inputs import check_inputs
from graphcast_ocean.model.model import Model, load
from graphcast_ocean.model.run import Run, load_weights, save_weights
from graphcast_ocean.networks.architecture import Weights
from graphcast_ocean.parallel.cluster import explaining_lost_hosts, join_cluster, on_leader
from graphcast_ocean.parallel.compilation import use_compilation_cache
from graphcast_ocean.parallel.hardware import GIB, Hardware
from graphcast_ocean.training.experiment import Experiment, as_experiment
from graphcast_ocean.training.feed import Feed
from graphcast_ocean.training.folder import RunFolder
from graphcast_ocean.training.journal import Journal
from graphcast_ocean.training.loop import Trainer
from graphcast_ocean.training.objective import Objective
from graphcast_ocean.training.optimiser import make_optimiser
from graphcast_ocean.training.origins import fingerprint, new_run, resumed_run, with_provenance
from graphcast_ocean.training.problem import Problem
from graphcast_ocean.training.schedule import Schedule
from graphcast_ocean.training.sizing import Cost, Sizer

_INITIAL = "initial"


def train(
    experiment: Experiment | str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    *,
    profile: bool = False,
) -> Model:
    """Trains into the folder `out`, or resumes the run that is there. `overrides` are as for `--set`.

    It uses every device of every process of the job. On SIGTERM it saves and raises SystemExit.
    """
    requested = as_experiment(experiment, overrides)
    join_cluster()
    use_compilation_cache()
    folder, hardware = RunFolder(out), _shared_hardware(requested.compute.memory_gib)
    with explaining_lost_hosts(), folder.claimed() as resuming:
        run, problem = resumed_run(requested, folder) if resuming else new_run(requested, hardware)
        settings, domain = problem.experiment.training, problem.record.domain
        _check_same_job(run, problem)
        edges = connect(run.mesh, domain.points, run.manifest.edges)
        run = replace(run, manifest=run.manifest.replace(edges=run.manifest.edges.with_defaults(**edges.scales)))
        schedule, sampler = Schedule.of(settings), _sampler(run, problem)
        training, validation = _windows(problem, sampler, schedule)
        if settings.init and not resuming:
            check_inputs(sampler, run.statistics, training[0][:1], 1)
        cost = Sizer(run, domain, edges, settings, hardware).choose(problem.experiment.compute)
        layout, architecture = cost.arrangement.layout, architecture_of(run)
        del edges
        if not resuming:
            run = _begin(run, requested, _with_choices(problem, cost), folder)
        forecaster = Forecaster.create(run.channels, domain, run.statistics, cost.geometry, layout)
        objective = Objective.create(forecaster, run.channels, domain, run.statistics).placed()
        loader = Loader(sampler, problem.experiment.loader, _ticks_read(problem, schedule, training, validation))
        feed = Feed(loader, schedule, layout, cost.arrangement.portion_size, training, validation)
        # A fine-tuned run keeps its first weights, so that it resumes even if its parent has changed or gone.
        weights = load_weights(folder.path / _INITIAL) if settings.init else architecture.initial_weights(settings.seed)
        log.info(_describe(weights, run, feed, cost, hardware))
        Trainer(architecture, make_optimiser(settings), objective, feed, Journal(folder, layout), profile).run(weights)
    return load(out)


def _shared_hardware(memory_gib: float | None) -> Hardware:
    """Every process must come to the same choice, so all size the job by the leader's memory."""
    own = Hardware.here(memory_gib)
    memory, host_memory = on_leader(lambda: (own.memory, own.host_memory))
    return replace(own, memory=memory, host_memory=host_memory)


def _check_same_job(run: Run, problem: Problem) -> None:
    if jax.process_count() > 1:
        experiment = problem.experiment
        settings = experiment.task, experiment.split, experiment.network, experiment.training, experiment.compute
        own = digest(settings, fingerprint(problem), problem.record.domain.mask, run.mesh.faces)
        if on_leader(lambda: own) != own:
            raise UserError(f"Process {jax.process_index()} has other settings, data or mesh than process 0.")


def _with_choices(problem: Problem, cost: Cost) -> Problem:
    chosen = cost.arrangement.settings() | {"chunk_edges": cost.arrangement.policy.chunk_edges}
    return replace(problem, experiment=problem.experiment.replace(compute=problem.experiment.compute.replace(**chosen)))


def _begin(run: Run, requested: Experiment, problem: Problem, folder: RunFolder) -> Run:
    """The leader gathers the statistics and writes the run, and all read it back."""

    def write() -> None:
        parent = requested.training.init
        whole = run if parent else replace(run, statistics=problem.statistics())
        if parent:
            save_weights(folder.path / _INITIAL, load_weights(local_run(parent)))
        write_text(folder.path / "experiment.toml", problem.experiment.to_toml())
        with_provenance(whole, requested, problem).save(folder.path)
        folder.publish()

    on_leader(write)
    folder.follow()
    return Run.load(folder.path)


def _describe(weights: Weights, run: Run, feed: Feed, cost: Cost, hardware: Hardware) -> str:
    policy, layout, _, portions = cost.arrangement
    spread = f" as {layout} (samples × partitions)" if layout.mesh.size > 1 else ""
    return (
        f"{sum(weight.size for weight in weights.values()):,} parameters; "
        f"{len(feed.loader.sampler.record.domain.points):,} wet points, {len(run.mesh):,} mesh nodes; "
        f"{len(feed.training_starts[0]):,} training and {len(feed.validation_starts):,} validation samples.\n"
        f'{policy.precision} on {hardware}{spread}, policy "{policy.name}"'
        f"{f', each batch in {portions} portions' if portions > 1 else ''}: {cost.device / GIB:.3g} GiB a device."
    )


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
