"""How a run begins: from nothing, from a parent run, or from where it stopped."""

from dataclasses import replace
from typing import Any, NamedTuple

from graphcast_ocean.data.channels import size_of
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.stores import digest
from graphcast_ocean.errors import UserError
from graphcast_ocean.graph.edges import EdgeRules
from graphcast_ocean.mesh.cache import cached_mesh
from graphcast_ocean.model.assembly import open_for, workload_of
from graphcast_ocean.model.run import Manifest, Run
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.policy import ComputeSettings
from graphcast_ocean.plugins import Code, import_code, import_path, is_foreign
from graphcast_ocean.training.experiment import Experiment, as_experiment
from graphcast_ocean.training.folder import RunFolder
from graphcast_ocean.training.inheritance import inherited_run
from graphcast_ocean.training.problem import Problem, define_problem
from graphcast_ocean.training.schedule import resolve_training
from graphcast_ocean.training.settings import TrainingSettings

# Settings that say where data is, how often to write, or how to use the devices at hand.
# Whether it is the same data is checked by its values.
_HARMLESS = (
    *("loader.", "training.log_every", "training.checkpoint_minutes"),
    *(f"compute.{key}" for key in ComputeSettings.model_fields if key != "precision"),
)
_ADDRESSES = ("path", "cache", "endpoint", "anonymous")


class Foreign(NamedTuple):
    """The user's own code in a job."""

    network: Code | None = None
    loss: Code | None = None

    def named_in(self, experiment: Experiment) -> tuple[Experiment, "Foreign"]:
        """The experiment with the names of what was given, and all that it names, imported."""
        named = {"network.kind": self.network, "training.loss": self.loss}
        experiment = as_experiment(experiment, [f"{key}={import_path(code)}" for key, code in named.items() if code])
        names = experiment.network.kind, experiment.training.loss or ""
        codes = (
            code or (import_code(name) if is_foreign(name) else None) for code, name in zip(self, names, strict=True)
        )
        return experiment, Foreign(*codes)


def new_run(requested: Experiment, hardware: Hardware, foreign: Foreign = Foreign()) -> tuple[Run, Problem]:  # noqa: B008
    """Unless it inherits them, the run's statistics are still blank."""
    if requested.training.init:
        run, problem = inherited_run(requested, foreign.network)
    else:
        run, problem = _from_nothing(requested, hardware, foreign.network)
    experiment, sample = problem.experiment, workload_of(run, problem.record.domain, 1, 1)
    training = resolve_training(_with_loss(experiment, run), sample, len(problem.ticks("train")), hardware)
    compute = experiment.compute.replace(precision=experiment.compute.precision_on(hardware))
    return run, replace(problem, experiment=experiment.replace(training=training, compute=compute))


def problem_of(requested: Experiment) -> Problem:
    """The task, points and mesh recipe that `train` would take."""
    if not requested.training.init:
        return define_problem(requested)
    return inherited_run(requested, Foreign().named_in(requested)[1].network)[1]


def _with_loss(experiment: Experiment, run: Run) -> TrainingSettings:
    """Settles the loss, and refuses what does not combine with the network and the data."""
    noise, seasonal = run.manifest.network.noise, run.statistics.seasonal
    training = experiment.training.with_defaults(loss="crps" if noise else "mse", members=2 if noise else None)
    if training.seeks_extremes:
        training = training.replace(extremes=training.extremes.with_defaults(by="anomaly" if seasonal else "value"))
    stages = training.stages or ()
    hides_channels = any(stage.task == "masked" for stage in stages)
    rules = {
        'training.loss = "crps" and training.members need network.noise above 0': (
            not noise and (training.loss == "crps" or training.members)
        ),
        f'Under training.loss = "{training.loss}" a network learns to ignore network.noise. Use "crps"': (
            noise and training.loss != "crps" and not is_foreign(training.loss)
        ),
        'training.extremes.by = "anomaly" needs task.normalisation = "seasonal"': (
            training.extremes.by == "anomaly" and not seasonal
        ),
        "deterministic in training.stages needs network.noise above 0, and a last stage without it": (
            any(stage.deterministic for stage in stages) and (not noise or stages[-1].deterministic)
        ),
        'The task "masked" in training.stages needs at least two channels in task.state': (
            hides_channels and size_of(run.channels.of("state")) < 2
        ),
    }
    if broken := [rule for rule, is_broken in rules.items() if is_broken]:
        raise UserError(f"{broken[0]}.")
    return training.parse(training.model_dump())


def with_provenance(run: Run, requested: Experiment, problem: Problem) -> Run:
    made = {
        "requested": requested.model_dump(mode="json"),
        "resolved": problem.experiment.model_dump(mode="json"),
        "data": fingerprint(problem),
    }
    return replace(run, manifest=run.manifest.replace(training=made))


def _from_nothing(requested: Experiment, hardware: Hardware, foreign: Code | None) -> tuple[Run, Problem]:
    problem = define_problem(requested)
    record, points = problem.record, problem.record.domain.points
    problem.starts("train", 1)
    network = requested.network.resolved(points, hardware.accelerated, requested.training.loss == "crps")
    recipe = requested.mesh.resolved(points) if network.has_mesh else requested.mesh
    mesh = cached_mesh(recipe, points) if network.has_mesh else None
    manifest = Manifest(channels=record.channels, edges=EdgeRules(), network=network)
    problem = replace(problem, experiment=problem.experiment.replace(mesh=recipe, network=network))
    return Run(manifest, problem.blank_statistics(), mesh, record.domain, foreign), problem


def resumed_run(requested: Experiment, folder: RunFolder, foreign: Foreign) -> tuple[Run, Problem]:
    run = replace(Run.load(folder.path), foreign=foreign.network)
    if not run.manifest.training or run.domain is None:
        raise UserError(f"{folder} is an imported run. To fine-tune it, set training.init and choose another --out.")
    first, resolved = (Experiment.stored(run.manifest.training[key]) for key in ("requested", "resolved"))
    before, chosen = _decisive(first), _decisive(resolved)
    changes = [
        f"{key} was {chosen.get(key)!r}, and is now {'left open' if value is None else repr(value)}"
        for key, value in _decisive(requested).items()
        if value not in (before.get(key), chosen.get(key))
    ]
    if changes:
        raise UserError(
            f"{folder} holds another run: {'; '.join(changes[:4])}.\n"
            "Choose another --out. To go on from that run with new settings, name it as training.init."
        )
    often = {"log_every": requested.training.log_every or resolved.training.log_every}
    training = resolved.training.replace(**often, checkpoint_minutes=requested.training.checkpoint_minutes)
    record = Record(open_for(run, requested.data), run.channels, run.domain, requested.loader.threads)
    compute = requested.compute.replace(precision=resolved.compute.precision)
    changed = {"data": requested.data, "loader": requested.loader, "training": training, "compute": compute}
    problem = Problem(resolved.replace(**changed), record)
    if fingerprint(problem) != run.manifest.training["data"]:
        raise UserError(
            f"data.path: {record.archive.name} is not the data that {folder} began with. Choose another --out."
        )
    return run, problem


def _decisive(experiment: Experiment) -> dict[str, Any]:
    def without_addresses(value: Any) -> Any:
        if isinstance(value, list):
            return [without_addresses(item) for item in value]
        return {k: v for k, v in value.items() if k not in _ADDRESSES} if isinstance(value, dict) else value

    flat = experiment.flattened() | {"data.parent": experiment.data.parent and experiment.data.parent.model_dump()}
    return {
        key: without_addresses(value)
        for key, value in flat.items()
        if not key.startswith((*_HARMLESS, "data.parent.")) and key.removeprefix("data.") not in _ADDRESSES
    }


def fingerprint(problem: Problem) -> str:
    """Of the times in training and validation, and of the values in a few training frames."""
    record, variables = problem.record, problem.record.channels.of("state", "output", "forcing")
    ticks = [ticks[record.has(variables, ticks)] for ticks in map(problem.ticks, ("train", "validation"))]
    return digest(*ticks, *record.sampled_values(ticks[0]))
