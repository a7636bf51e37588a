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
from graphcast_ocean.model.assembly import edges_of, open_for
from graphcast_ocean.model.buckets import local_run
from graphcast_ocean.model.inputs import check_inputs
from graphcast_ocean.model.model import Model, load
from graphcast_ocean.model.run import Run, load_weights, save_weights
from graphcast_ocean.model.transfer import transferred_statistics, transferred_weights
from graphcast_ocean.networks.architecture import Weights
from graphcast_ocean.parallel.cluster import explaining_lost_hosts, join_cluster, on_leader
from graphcast_ocean.parallel.compilation import use_compilation_cache
from graphcast_ocean.parallel.hardware import GIB, Hardware
from graphcast_ocean.plugins import Code
from graphcast_ocean.training.experiment import Experiment, as_experiment
from graphcast_ocean.training.feed import Feed
from graphcast_ocean.training.folder import RunFolder
from graphcast_ocean.training.journal import Journal
from graphcast_ocean.training.loop import Trainer
from graphcast_ocean.training.origins import Foreign, fingerprint, new_run, resumed_run, with_provenance
from graphcast_ocean.training.pace import steps_within
from graphcast_ocean.training.problem import Problem
from graphcast_ocean.training.schedule import Schedule, with_steps
from graphcast_ocean.training.sizing import Cost, Sizer

_INITIAL = "initial"


def train(
    experiment: Experiment | str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    *,
    network: Code | None = None,
    loss: Code | None = None,
    profile: bool = False,
) -> Model:
    """Trains into the folder `out`, or resumes the run that is there. `overrides` are as for `--set`.

    `network` is an NNX module's class and `loss` a function of a `Comparison`, in place of the experiment's.
    It uses every device of every process of the job. On SIGTERM it saves and raises SystemExit.
    """
    requested, foreign = Foreign(network, loss).named_in(as_experiment(experiment, overrides))
    use_compilation_cache()
    join_cluster()
    folder, hardware = RunFolder(out), _shared_hardware(requested.compute.memory_gib)
    with explaining_lost_hosts(), folder.claimed() as resuming:
        run, problem = resumed_run(requested, folder, foreign) if resuming else new_run(requested, hardware, foreign)
        settings, domain, sampler = problem.experiment.training, problem.record.domain, _sampler(run, problem)
        _check_same_job(run, problem)
        if edges := edges_of(run, domain):
            run = replace(run, manifest=run.manifest.replace(edges=run.manifest.edges.with_defaults(**edges.scales)))
        training, validation = _windows(problem, sampler)
        if problem.parent and not problem.is_transfer:
            check_inputs(sampler, run.statistics, training[min(training)][:1], 1)
        sizer = Sizer(run, domain, edges, settings, hardware, foreign.loss).shared_out(problem.experiment.compute)
        hardware, cost = sizer.hardware, sizer.choose(problem.experiment.compute)
        if not resuming:
            problem = _with_choices(problem, sizer, cost)
            run = _begin(run, requested, problem, folder)
        schedule, layout = Schedule.of(problem.experiment.training), cost.arrangement.layout
        learner = sizer.learner(run, cost.geometry, layout).placed()
        del edges, sizer
        starts = [training[stage.rollout] for stage in schedule.stages]
        ticks = _ticks_read(problem, [*training.items(), (schedule.longest_rollout, validation)])
        loader, size = Loader(sampler, problem.experiment.loader, ticks), cost.arrangement.portion_size
        feed = Feed(loader, schedule, layout, size, starts, validation, with_meta=settings.loss == "dwmse")
        # A fine-tuned run keeps its first weights, so that it resumes even if its parent has changed or gone.
        initial = folder.path / _INITIAL
        weights = load_weights(initial) if settings.init else learner.architecture.initial_weights(settings.seed)
        log.info(_describe(weights, run, feed, cost, hardware))
        Trainer(learner, feed, Journal(folder, layout, run), profile).run(weights)
    return load(out, network=foreign.network)


def _shared_hardware(memory_gib: float | None) -> Hardware:
    """Every process must come to the same choice, so all size the job by the leader's memory."""
    own = Hardware.here(memory_gib)
    memory, host_memory = on_leader(lambda: (own.memory, own.host_memory))
    return replace(own, memory=memory, host_memory=host_memory)


def _check_same_job(run: Run, problem: Problem) -> None:
    if jax.process_count() > 1:
        experiment = problem.experiment
        settings = experiment.task, experiment.split, experiment.network, experiment.training, experiment.compute
        # One host may have made the mesh, and another have it from its cache in narrower integers.
        faces = run.mesh and run.mesh.faces.astype(np.int64)
        own = digest(settings, fingerprint(problem), problem.record.domain.mask, faces)
        if on_leader(lambda: own) != own:
            raise UserError(f"Process {jax.process_index()} has other settings, data or mesh than process 0.")


def _with_choices(problem: Problem, sizer: Sizer, cost: Cost) -> Problem:
    experiment, training = problem.experiment, problem.experiment.training
    chosen = cost.arrangement.settings() | {"chunk_edges": cost.arrangement.policy.chunk_edges}
    # Whether a CPU is halved depends on the machine, so a file that said how would not serve on another.
    chosen = {"policy": chosen["policy"]} if sizer.hardware.is_halved else chosen
    if training.minutes:
        training = with_steps(training, steps_within(training.minutes, training.stages or (), sizer, cost))
    return replace(
        problem, experiment=experiment.replace(compute=experiment.compute.replace(**chosen), training=training)
    )


def _begin(run: Run, requested: Experiment, problem: Problem, folder: RunFolder) -> Run:
    """The leader gathers the statistics and writes the run, and all read it back."""

    def write() -> None:
        parent, whole, training = problem.parent, run, problem.experiment.training
        if not parent:
            whole = replace(run, statistics=problem.statistics())
        else:
            if problem.is_transfer:
                whole = replace(run, statistics=transferred_statistics(parent, run, problem.statistics()))
            weights = transferred_weights(parent, load_weights(local_run(training.init or "")), run, training.seed)
            save_weights(folder.path / _INITIAL, weights)
        write_text(folder.path / "experiment.toml", problem.experiment.to_toml())
        with_provenance(whole, requested, problem).save(folder.path)
        folder.publish()

    on_leader(write)
    folder.follow()
    return replace(Run.load(folder.path), foreign=run.foreign)


def _describe(weights: Weights, run: Run, feed: Feed, cost: Cost, hardware: Hardware) -> str:
    policy, layout, _, portions, _ = cost.arrangement
    nodes = f", {len(run.mesh):,} mesh nodes" if run.mesh else ""
    spread = f" as {layout} (samples × partitions)" if layout.mesh.size > 1 else ""
    return (
        f"{sum(weight.size for weight in weights.values()):,} parameters; "
        f"{len(feed.loader.sampler.record.domain.points):,} wet points{nodes}; "
        f"{len(feed.training_starts[0]):,} training and {len(feed.validation_starts):,} validation samples.\n"
        f'{policy.precision} on {hardware}{spread}, policy "{policy.name}"'
        f"{f', each batch in {portions} portions' if portions > 1 else ''}: {cost.device / GIB:.3g} GiB a device."
    )


def _sampler(run: Run, problem: Problem) -> Sampler:
    parent = problem.experiment.data.parent
    return Sampler(problem.record, run.cycle, parent_record(problem.record, open_for(run, parent)) if parent else None)


def _windows(problem: Problem, sampler: Sampler) -> tuple[dict[int, Starts], Starts]:
    """The starts of training for each length of rollout, and those of validation."""
    rollouts = sorted({stage.rollout for stage in problem.experiment.training.stages or ()})
    wanted = [*(("train", rollout) for rollout in rollouts), ("validation", rollouts[-1])]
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
    return dict(zip(rollouts, training, strict=True)), validation[
        np.linspace(0, len(validation) - 1, count).round().astype(int)
    ]


def _ticks_read(problem: Problem, windows: list[tuple[int, Starts]]) -> np.ndarray:
    clock, history = problem.record.clock, problem.record.channels.history
    return np.unique(np.concatenate([clock.around(starts, 1 - history, steps).ravel() for steps, starts in windows]))
