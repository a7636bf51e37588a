"""The three ways a run begins: from nothing, from a parent run, or from where it stopped."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphcast_ocean.data.forcings import COMPUTED
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.stores import digest
from graphcast_ocean.errors import UserError
from graphcast_ocean.graph.edges import EdgeRules
from graphcast_ocean.model.assembly import domain_for, open_for, workload_of
from graphcast_ocean.model.buckets import local_run
from graphcast_ocean.model.run import Manifest, Run
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.policy import ComputeSettings
from graphcast_ocean.training.experiment import Experiment
from graphcast_ocean.training.folder import RunFolder
from graphcast_ocean.training.problem import Problem, define_problem, split_for
from graphcast_ocean.training.schedule import resolve_training

# Settings that say where data is, how often to write, or how to use the devices at hand.
# Whether it is the same data is checked by its values.
_HARMLESS = (
    *("loader.", "training.log_every", "training.checkpoint_minutes"),
    *(f"compute.{key}" for key in ComputeSettings.model_fields if key != "precision"),
)
_ADDRESSES = ("path", "cache", "endpoint", "anonymous")


def new_run(requested: Experiment, hardware: Hardware) -> tuple[Run, Problem]:
    """Unless it inherits them, the run's statistics are still blank."""
    run, problem = inherited_run(requested) if requested.training.init else _from_nothing(requested, hardware)
    experiment, sample = problem.experiment, workload_of(run, problem.record.domain, 1, 1)
    training = resolve_training(experiment.training, sample, len(problem.ticks("train")), hardware)
    compute = experiment.compute.replace(precision=experiment.compute.precision_on(hardware))
    return run, replace(problem, experiment=experiment.replace(training=training, compute=compute))


def with_provenance(run: Run, requested: Experiment, problem: Problem) -> Run:
    made = {
        "requested": requested.model_dump(mode="json"),
        "resolved": problem.experiment.model_dump(mode="json"),
        "data": fingerprint(problem),
    }
    return replace(run, manifest=run.manifest.replace(training=made))


def _from_nothing(requested: Experiment, hardware: Hardware) -> tuple[Run, Problem]:
    problem = define_problem(requested)
    record, points = problem.record, problem.record.domain.points
    problem.starts("train", 1)
    recipe = requested.mesh.resolved(points)
    mesh = recipe.build(points)
    width, layers = (48, 4) if not hardware.accelerated else (512, 16) if len(points) > 30_000 else (128, 8)
    network = requested.network.with_defaults(width=width, layers=layers)
    manifest = Manifest(
        channels=record.channels, edges=EdgeRules(), width=network.width or 0, layers=network.layers or 0
    )
    problem = replace(problem, experiment=problem.experiment.replace(mesh=recipe, network=network))
    return Run(manifest, problem.blank_statistics(), mesh, record.domain), problem


def inherited_run(requested: Experiment) -> tuple[Run, Problem]:
    folder = requested.training.init or ""
    parent = Run.load(local_run(folder))
    channels, made = parent.channels, parent.manifest.training.get("resolved")
    if made:
        stored = Experiment.parse(made)
        inherited = {"task": stored.task, "mesh": stored.mesh, "network": stored.network}
    else:
        inherited = _implied_settings(parent)
    for section, settings in inherited.items():
        for key in sorted(getattr(requested, section).model_fields_set):
            given, own = getattr(getattr(requested, section), key), getattr(settings, key)
            if given is not None and given != own and not (isinstance(own, tuple) and set(given) == set(own)):
                raise UserError(
                    f"{section}.{key} = {given!r}, but training.init inherits {own!r} from {folder}. Leave it out."
                )
    if requested.data.parent and not channels.boundary:
        raise UserError(f"data.parent is given, but {folder} has no boundary.")
    channels = channels.replace(boundary_from_parent=requested.data.parent is not None)
    archive = open_for(parent, requested.data)
    record = Record(archive, channels, domain_for(parent, archive), requested.loader.threads)
    experiment = requested.replace(**inherited, split=split_for(requested, record.clock))
    manifest = parent.manifest.replace(channels=channels, resolution=None)
    return Run(manifest, parent.statistics, parent.mesh, record.domain), Problem(experiment, record)


def _implied_settings(imported: Run) -> dict[str, Any]:
    """What an imported checkpoint's experiment would say."""
    channels, manifest, blank = imported.channels, imported.manifest, Experiment.model_fields
    roles = {role: tuple(v.name for v in channels.of(role)) for role in ("state", "output", "forcing", "static")}
    levels = max(variable.levels for variable in channels.variables) or None
    task = {
        "history": channels.history,
        "step": channels.step,
        "levels": levels,
        "normalisation": "level",
        "computed": (),
    }
    return {
        "task": blank["task"].default.replace(**roles, **task),
        "mesh": blank["mesh"].default.replace(
            refinement=round(np.emath.logn(4, len(imported.mesh.faces) / 20)), masked=False
        ),
        "network": blank["network"].default.replace(width=manifest.width, layers=manifest.layers),
    }


def resumed_run(requested: Experiment, folder: RunFolder) -> tuple[Run, Problem]:
    run = Run.load(folder.path)
    if not run.manifest.training or run.domain is None:
        raise UserError(f"{folder} is an imported run. To fine-tune it, set training.init and choose another --out.")
    first, resolved = (Experiment.parse(run.manifest.training[key]) for key in ("requested", "resolved"))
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
    stored = [variable for variable in variables if variable.name not in COMPUTED and not variable.angle]
    ticks = [ticks[record.has(variables, ticks)] for ticks in map(problem.ticks, ("train", "validation"))]
    sample = ticks[0][np.unique(np.linspace(0, len(ticks[0]) - 1, 4).astype(int))] if len(ticks[0]) else ticks[0]
    values = [np.where(record.domain.mask[record.channels.span([v])], record.read([v], sample), 0) for v in stored]
    return digest(*ticks, *values)
