"""A run that starts from another: on the same task, or carried over to other variables, points or a mesh."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from graphcast_ocean.console import log
from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.field import Archive
from graphcast_ocean.data.forcings import COMPUTED
from graphcast_ocean.data.matching import match_variable
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.task import TaskSettings
from graphcast_ocean.errors import UserError
from graphcast_ocean.graph.edges import EdgeRules
from graphcast_ocean.mesh.cache import cached_mesh
from graphcast_ocean.mesh.mesh import chords
from graphcast_ocean.mesh.recipe import MeshSettings
from graphcast_ocean.model.assembly import architecture_of, domain_for, open_for, suits_checkpoint
from graphcast_ocean.model.buckets import local_run
from graphcast_ocean.model.run import Run, load_weights
from graphcast_ocean.model.transfer import has_same_channels, untrained_weights
from graphcast_ocean.plugins import Code, is_foreign
from graphcast_ocean.settings import Settings
from graphcast_ocean.training.experiment import Experiment
from graphcast_ocean.training.optimiser import frozen_weights
from graphcast_ocean.training.problem import Problem, define_problem, split_for

Section = TypeVar("Section", bound=Settings)
# The parent's weights mean nothing under other values of these.
_FIXED = {"task": ("normalisation", "prediction"), "network": ("kind", "width", "layers", "blocks", "options")}


def inherited_run(requested: Experiment, network: Code | None) -> tuple[Run, Problem]:
    folder = requested.training.init or ""
    parent = replace(Run.load(local_run(folder)), foreign=network)
    made = parent.manifest.training
    stored = Experiment.stored(made["resolved"]) if made else _implied_settings(parent, requested)
    if is_foreign(stored.network.kind) and not network:
        raise UserError(f'To allow the code of {folder} to be imported, set network.kind = "{stored.network.kind}".')
    _refuse_changes(requested, stored, folder)
    if not stored.network.has_mesh and requested.mesh != MeshSettings():
        raise UserError(f'[mesh] does not apply to the "{stored.network.kind}" of {folder}.')
    settings = _overridden(stored.network, requested.network)
    if not stored.network.noise:
        settings = settings.replace(noise=requested.network.noise).with_noise(requested.training.loss == "crps")
    experiment = requested.replace(
        task=_overridden(stored.task, requested.task), network=settings.parse(settings.model_dump())
    )
    optimiser = stored.training.optimiser if made else "adamw"
    experiment = experiment.replace(training=requested.training.with_defaults(optimiser=optimiser))
    archive, same_mesh = open_for(parent, requested.data), _overridden(stored.mesh, requested.mesh) == stored.mesh
    has_grid, experiment = _has_grid_of(parent, archive, requested), _with_split(experiment, stored, archive)
    if experiment.task == stored.task and same_mesh and has_grid:
        run, problem = _on_same_task(parent, experiment.replace(mesh=stored.mesh), archive)
    else:
        grid = parent.domain.points.grid if parent.domain and has_grid else archive.grid
        experiment = experiment.replace(task=_task_to_transfer(experiment.task, requested.task, has_grid))
        problem = define_problem(experiment, archive, grid, parent.channels)
        run, problem = _transferred(parent, stored, problem, same_mesh)
    _check_transfer(parent, run, requested)
    return run, replace(problem, parent=parent)


def _overridden(own: Section, given: Section) -> Section:
    return own.replace(**{key: value for key, value in given if key in given.model_fields_set and value is not None})


def _refuse_changes(requested: Experiment, stored: Experiment, folder: str) -> None:
    fixed = _FIXED | {"network": (*_FIXED["network"], *["noise"] * bool(stored.network.noise))}
    for section, keys in fixed.items():
        own = getattr(stored, section)
        for key in keys:
            given = getattr(_overridden(own, getattr(requested, section)), key)
            # A user's class may have moved, or come from a notebook; its weights' shapes are checked instead.
            if given != getattr(own, key) and not (key == "kind" and is_foreign(given) and is_foreign(own.kind)):
                raise UserError(
                    f"{section}.{key} = {given!r}, but training.init inherits {getattr(own, key)!r} from {folder}. "
                    "Leave it out."
                )


def _has_grid_of(parent: Run, archive: Archive, requested: Experiment) -> bool:
    """The parent's region is cut out of wider data, unless the experiment names its own."""
    if parent.domain is None:
        return suits_checkpoint(parent, archive.grid)
    grid = parent.domain.points.grid
    return grid.equals(archive.grid) if requested.data.region else grid.find_in(archive.lat, archive.lon) is not None


def _with_split(experiment: Experiment, stored: Experiment, archive: Archive) -> Experiment:
    """The parent's, where the data has its periods. A new one could test on years that the parent has learnt."""
    timelines = [field.timeline for name, field in archive.fields.items() if name in experiment.task.state]
    line = next(filter(None, timelines or [field.timeline for field in archive.fields.values()]), None)
    needed = [period for name, period in stored.split.periods().items() if name != "test"]
    fits = line is not None and all(line.within(*period).any() for period in needed)
    return experiment.replace(split=stored.split) if fits and not experiment.split.periods() else experiment


def _task_to_transfer(task: TaskSettings, requested: TaskSettings, has_grid: bool) -> TaskSettings:
    """Without the parent's settings for variables that have gone, or for a cycle that must be fitted anew."""
    predicted = task.state + task.output
    inherited = [key for key in ("weights", "bounds") if key not in requested.model_fields_set]
    task = task.replace(**{key: {n: v for n, v in getattr(task, key).items() if n in predicted} for key in inherited})
    return task.parse((task if has_grid else task.replace(harmonics=requested.harmonics)).model_dump())


def _on_same_task(parent: Run, experiment: Experiment, archive: Archive) -> tuple[Run, Problem]:
    if experiment.data.parent and not parent.channels.boundary:
        raise UserError(f"data.parent is given, but {experiment.training.init} has no boundary. Set task.boundary.")
    channels = parent.channels.replace(boundary_from_parent=experiment.data.parent is not None)
    record = Record(archive, channels, domain_for(parent, archive), experiment.loader.threads)
    manifest = parent.manifest.replace(channels=channels, network=experiment.network, resolution=None)
    problem = Problem(experiment.replace(split=split_for(experiment, record.clock)), record)
    return replace(parent, manifest=manifest, domain=record.domain), problem


def _transferred(parent: Run, stored: Experiment, problem: Problem, same_mesh: bool) -> tuple[Run, Problem]:
    experiment, names = problem.experiment, {variable.name for variable in problem.record.channels.variables}
    for variable in parent.channels.variables:
        if variable.name in names and variable.name not in COMPUTED:
            # For its check of units: the parent's scales will be applied to these values.
            match_variable(problem.record.archive, variable.replace(levels=_shared_levels(variable, problem)))
    domain, mesh, recipe = problem.record.domain, parent.mesh, stored.mesh
    points, rules = domain.points, parent.manifest.edges
    if experiment.network.has_mesh and not (same_mesh and parent.domain and parent.domain.points.equals(points)):
        recipe = _mesh_recipe(parent, stored, experiment, points.grid.spacing).resolved(points)
        mesh = cached_mesh(recipe, points)
        # On a mesh of the same fineness an edge must look as it did, even if the longest one has gone.
        is_alike = not recipe.file and recipe.replace(masked=True) == stored.mesh.replace(masked=True)
        if parent.mesh:
            rules = rules.with_defaults(processor_scale=float(chords(parent.mesh.vectors, parent.mesh.edges).max()))
        rules = rules if is_alike else EdgeRules(encoder_radius=rules.encoder_radius)
    changes = {"channels": problem.record.channels, "network": experiment.network, "edges": rules, "resolution": None}
    run = replace(parent, manifest=parent.manifest.replace(**changes), mesh=mesh, domain=domain)
    predicted = ", ".join(variable.name for variable in run.channels.predicted)
    log.info(f"Transferring {experiment.training.init} to {predicted} on {points.grid}.")
    problem = replace(problem, experiment=problem.experiment.replace(mesh=recipe), is_transfer=True)
    return replace(run, statistics=problem.blank_statistics()), problem


def _shared_levels(variable: Variable, problem: Problem) -> tuple[float, ...]:
    return next(own.levels for own in problem.record.channels.variables if own.name == variable.name)


def _mesh_recipe(parent: Run, stored: Experiment, requested: Experiment, spacing: float) -> MeshSettings:
    given = requested.mesh
    if given.file or ("kind" in given.model_fields_set and given.kind != stored.mesh.kind):
        return given
    before = parent.domain.points.grid.spacing if parent.domain else parent.manifest.resolution or spacing
    if stored.mesh.file or stored.mesh.region or abs(np.log(spacing / before)) > 0.2:
        inherited = MeshSettings(kind=stored.mesh.kind)
    else:
        inherited = stored.mesh.replace(masked=True) if parent.domain is None else stored.mesh
    # A size and a count of nodes are two ways to say the same.
    inherited = inherited.replace(size=None, nodes=None) if given.size or given.nodes else inherited
    return MeshSettings.parse(_overridden(inherited, given).model_dump())


def _check_transfer(parent: Run, run: Run, requested: Experiment) -> None:
    if run.foreign and not has_same_channels(parent, run):
        raise UserError(
            "task: the variables cannot change for a network of your own, whose weights have no names for them."
        )
    if run.foreign:
        stored = {name: weight.shape for name, weight in load_weights(local_run(requested.training.init or "")).items()}
        if differing := sorted(name for name, _ in stored.items() ^ architecture_of(run).shapes().items()):
            raise UserError(f'network.kind is not the network of {requested.training.init}: "{differing[0]}" differs.')
    frozen = frozen_weights(requested.training.freeze, architecture_of(run).shapes())
    if stuck := [name for name in untrained_weights(parent, run) if name in frozen]:
        raise UserError(f'training.freeze covers "{stuck[0]}", which is partly new and must learn.')


def _implied_settings(imported: Run, requested: Experiment) -> Experiment:
    """What an imported checkpoint's experiment would say."""
    channels, blank = imported.channels, Experiment.model_fields
    roles = {role: tuple(v.name for v in channels.of(role)) for role in ("state", "output", "forcing", "static")}
    task: dict[str, Any] = {
        "history": channels.history,
        "step": channels.step,
        "levels": max(variable.levels for variable in channels.variables) or None,
        "normalisation": "level",
        "computed": (),
    }
    assert imported.mesh is not None
    refinement = round(np.emath.logn(4, len(imported.mesh.faces) / 20))
    return requested.replace(
        split=blank["split"].default,
        task=blank["task"].default.replace(**roles, **task),
        mesh=MeshSettings(refinement=refinement, masked=False),
        network=imported.manifest.network,
    )
