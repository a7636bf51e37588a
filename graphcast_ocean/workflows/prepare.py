"""`prepare`: an optional local copy of just what an experiment reads, laid out for training."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from graphcast_ocean.console import log
from graphcast_ocean.data import prepared
from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.cluster import computed_in_order
from graphcast_ocean.data.conventions import is_river
from graphcast_ocean.data.field import ONLY, Field
from graphcast_ocean.data.forcings import COMPUTED, ERA5_SOLAR
from graphcast_ocean.data.matching import find_field, match_variable
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.rivers import AT_SEA
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.data.statistics import cached_statistics
from graphcast_ocean.data.stores import digest
from graphcast_ocean.data.timeline import Ticks
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_writable, is_occupied, write_text
from graphcast_ocean.training.experiment import Experiment, as_experiment
from graphcast_ocean.training.origins import problem_of
from graphcast_ocean.training.problem import Problem, define_problem


def prepare(
    experiment: Experiment | str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Iterable[str] = (),
) -> Path:
    """Writes the store `out`, or finishes it. Returns the experiment file in it, which trains from the store."""
    requested, store = as_experiment(experiment, overrides), Path(out).resolve()
    check_writable(out)
    problem = problem_of(requested)
    problem.starts("train", 1)
    record, scheduler = problem.record, requested.loader.scheduler
    variables = [
        v
        for v in record.channels.variables
        if v.name not in COMPUTED or (v.name == ERA5_SOLAR and find_field(record.archive, v.name, {}, False))
    ]
    fields = {variable.name: _stored_field(record, variable) for variable in variables}
    ticks = _ticks_to_store(problem, fields.values())
    _begin(store, problem, fields, ticks)
    shards = [
        partial(_write_shard, store, number, record, variable, ticks[first : first + length], first)
        for number, variable in enumerate(variables)
        for array in [prepared.field_array(store, number)]
        for length in [(array.shards or array.chunks)[0]]
        for first in range(0, array.shape[0], length)
        if not prepared.has_shard(store, number, first // length)
    ]
    log.info(f"{len(ticks):,} frames of {len(record.domain.points):,} wet points; {len(shards):,} shards to write.")
    list(computed_in_order(shards, "Writing", scheduler))
    prepared.mark_finished(store)
    local = requested.replace(
        data=DataSettings(path=(str(store),), parent=requested.data.parent), split=problem.experiment.split
    )
    if not requested.training.init:
        problem = define_problem(local)
        cached_statistics(
            problem.record,
            problem.ticks("train"),
            problem.experiment.task,
            scheduler,
            store / prepared.STATISTICS,
        )
    write_text(
        store / "experiment.toml",
        local.replace(data=local.data.replace(path=(".",))).to_toml(given_only=True),
    )
    return store / "experiment.toml"


def _stored_field(record: Record, variable: Variable) -> Field:
    match = match_variable(record.archive, variable)
    field = match.field
    return replace(
        field,
        attrs=field.attrs | ({AT_SEA: 1} if is_river(field.name, field.attrs) else {}),
        levels=field.levels[match.levels] if field.levels and variable.levels else None,
        timeline=None if variable.role == "static" else field.timeline,
    )


def _ticks_to_store(problem: Problem, fields: Iterable[Field]) -> Ticks:
    """Every frame of the split's periods that has all the variables, with the history that leads into each."""
    clock, history = problem.record.clock, problem.record.channels.history
    wanted = np.zeros(len(clock.ticks), bool)
    for ticks in filter(len, map(problem.ticks, ("train", "validation", "test"))):
        wanted |= (clock.ticks > ticks[0] - history * clock.stride) & (clock.ticks <= ticks[-1])
    for field in fields:
        wanted &= field.timeline.find(clock.ticks, clock.unit) >= 0 if field.timeline else True
    return clock.ticks[wanted]


def _begin(store: Path, problem: Problem, fields: dict[str, Field], ticks: Ticks) -> None:
    record, archive, points = problem.record, problem.record.archive, problem.record.domain.points
    identity = digest(
        archive.identity and archive.identity(),
        ticks,
        points.wet,
        [(name, field.levels and field.levels.values.tolist()) for name, field in fields.items()],
    )
    if prepared.is_prepared(store):
        if prepared.description_of(store)["identity"] != identity:
            raise UserError(f"{store} was prepared from other data, variables or times. Choose another --out.")
        return
    if is_occupied(store):
        raise UserError(f"{store} exists and is not a prepared store. Choose another --out.")
    rows, columns = points.grid.find_in(archive.lat, archive.lon) or (ONLY, ONLY)
    about = {
        "identity": identity,
        "made_from": [source.path for source in problem.experiment.data.sources],
        "conversions": problem.experiment.data.conversions or dict(archive.conversions),
        "attrs": dict(archive.attrs),
        "axes": dict(archive.axes),
        "lat": archive.lat[np.sort(rows)],
        "lon": archive.lon[np.sort(columns)],
    }
    prepared.create_store(store, fields, points, record.clock.stamps(ticks), about)


def _write_shard(store: Path, number: int, record: Record, variable: Variable, ticks: Ticks, first: int) -> None:
    match, points = match_variable(record.archive, variable), record.domain.points
    timeline = None if variable.role == "static" else match.field.timeline
    frames = timeline.find(ticks, record.clock.unit) if timeline else ONLY
    values = np.empty((len(frames), variable.level_count, len(points)), np.float32)
    if variable.is_sea_ice and timeline:
        # Open water is stored as zero, since the store keeps no mask to tell it from land.
        values = np.where(record.domain.mask[record.channels.span([variable])], record.read([variable], ticks), np.nan)
    else:
        read, length = match.point_reader(points), max(1, len(frames) // 8)
        for start in range(0, len(frames), length):
            read(frames[start : start + length], values[start : start + length])
    prepared.field_array(store, number)[first : first + len(frames)] = values
