"""Carries a run over to other variables or another grid. Everything follows its channel's name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.spatial import KDTree

from graphcast_ocean.data.channels import Label, Variable, labels_of
from graphcast_ocean.data.domain import Domain, find_domain
from graphcast_ocean.data.field import Archive
from graphcast_ocean.data.record import clock_of
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.data.timeline import Step
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.assembly import architecture_of
from graphcast_ocean.model.forecaster import input_labels
from graphcast_ocean.model.run import Run
from graphcast_ocean.networks.architecture import Weights
from graphcast_ocean.networks.blocks import NODE_FEATURES

_READER, _WRITERS = "embed_points.first.0", ("output.second", "output.second_bias")
_OF_POINTS = ("local_spread", "local_scale", "varies", "climatology")


def shared(new: Sequence[object], old: Sequence[object]) -> tuple[Int[np.ndarray, "n"], Int[np.ndarray, "n"]]:
    """Where the labels that both have lie in each."""
    place = {label: index for index, label in enumerate(old)}
    pairs = np.array([(index, place[label]) for index, label in enumerate(new) if label in place], int).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


def transferred_weights(parent: Run, weights: Weights, child: Run, seed: int) -> Weights:
    """A new input starts with no effect, and any other new weight as it would in a new model."""
    architecture = architecture_of(child)
    if has_same_channels(parent, child):
        return (
            weights if architecture.shapes().keys() <= weights.keys() else architecture.initial_weights(seed) | weights
        )
    (inputs, outputs), (old_inputs, old_outputs) = _labels(child), _labels(parent)
    fresh = architecture.initial_weights(seed)
    result: dict[str, Any] = fresh | weights
    position = list(range(NODE_FEATURES)) if child.manifest.network.has_mesh else []
    new, old = shared([*inputs, *position], [*old_inputs, *position])
    result[_READER] = np.zeros(fresh[_READER].shape, np.float32)
    result[_READER][new] = weights[_READER][old]
    new, old = shared(outputs, old_outputs)
    for name in _WRITERS:
        result[name] = np.array(fresh[name])
        result[name][..., new] = weights[name][..., old]
    return result


def untrained_weights(parent: Run, child: Run) -> list[str]:
    """Those of the child that the parent supplies only in part, or not at all."""
    (inputs, outputs), (old_inputs, old_outputs) = _labels(child), _labels(parent)
    added = sorted(architecture_of(child).shapes().keys() - architecture_of(parent).shapes().keys())
    return added + [_READER] * bool(set(inputs) - set(old_inputs)) + [*_WRITERS] * bool(set(outputs) - set(old_outputs))


def has_same_channels(parent: Run, child: Run) -> bool:
    return _labels(parent) == _labels(child)


def _labels(run: Run) -> tuple[list[tuple[str, int, Label]], list[tuple[str, Label]]]:
    return input_labels(run.channels, run.statistics.seasonal), _with_roles(run.channels.predicted)


def _with_roles(variables: Sequence[Variable]) -> list[tuple[str, Label]]:
    """A state is predicted by its change and an output by its value, so a variable that changes sides is new."""
    return [(variable.role, label) for variable in variables for label in labels_of([variable])]


def transferred_statistics(parent: Run, child: Run, own: Statistics) -> Statistics:
    """The child's `own`, but the parent's for channels that both have: its weights expect those scales.

    What is held for each point is inherited only on the same points, and the size of a change only at the same step.
    """
    old, changes = parent.statistics, {}
    same_points = bool(parent.domain and child.domain and parent.domain.points.equals(child.domain.points))
    same_cycle = same_points and old.cycle == own.cycle and own.seasonal
    names = ["mean", "spread"]
    if (same_cycle or not own.seasonal) and parent.channels.step == child.channels.step:
        names += ["error_scale", "local_spread", "local_scale", *["climatology"] * same_cycle]
    names += ["varies"] * same_points
    for name in names:
        roles = ("state", "output", "forcing", "static") if name in ("mean", "spread") else ("state", "output")
        new, kept = shared(*(_with_roles(run.channels.of(*roles)) for run in (child, parent)))
        changes[name] = getattr(own, name).copy()
        changes[name][new] = getattr(old, name)[kept]
    # A point that varied for either run must stay free to.
    return replace(own, **changes | {"varies": changes.get("varies", False) | own.varies})


def on_grid_of(run: Run, archive: Archive) -> Run:
    """A Graph UNet's run on the data's own grid, each point with the statistics of the nearest that it knows."""
    assert run.domain is not None
    channels, known = run.channels, run.domain.points
    if channels.boundary:
        raise UserError("A model with task.boundary runs only on its own grid. Fine-tune it with training.init.")
    clock = clock_of(archive, channels.of("state"), Step.parse(channels.step))
    domain: Domain = find_domain(archive, channels, clock, clock.ticks, archive.grid)
    (south, north), (west, east) = known.grid.box
    points, margin = domain.points, known.grid.spacing
    outside = (points.lat < south - margin) | (points.lat > north + margin)
    outside |= (points.lon - west + margin) % 360 > east - west + 2 * margin
    if outside.any() or points.grid.is_periodic != known.grid.is_periodic:
        raise UserError(
            f"The model learnt on {known.grid}, but {archive.name} covers another region: {points.grid}.\n"
            "Cut the data with `region`, or fine-tune the model there with training.init."
        )
    nearest = np.zeros((len(run.statistics.error_scale), len(points)), int)
    # For each pattern of wet cells, since the nearest point may be dry at a deep level.
    patterns, pattern_of = np.unique(run.domain.mask[: len(nearest)], axis=0, return_inverse=True)
    for number, wet in enumerate(patterns):
        if wet.any():
            nearest[pattern_of == number] = np.flatnonzero(wet)[KDTree(known.vectors[wet]).query(points.vectors)[1]]
    moved: dict[str, Any] = {
        name: np.take_along_axis(array, nearest.reshape(len(nearest), *[1] * (array.ndim - 2), -1), axis=-1)
        for name in _OF_POINTS
        if (array := getattr(run.statistics, name)).shape[-1] > 1
    }
    return replace(run, domain=domain, trained_on=known, statistics=replace(run.statistics, **moved))
