"""`inspect`: says what was understood of a data set, a mesh or a run."""

import textwrap
from pathlib import Path

import numpy as np
import tomli_w
import xarray as xr

from graphcast_ocean.data import conventions
from graphcast_ocean.data.channels import ROLES
from graphcast_ocean.data.field import ONLY, Archive, Field
from graphcast_ocean.data.merging import shared_timeline
from graphcast_ocean.data.opening import open_archive
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.data.split import SplitSettings, resolve_split
from graphcast_ocean.data.timeline import Timeline
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.locations import names_a_run
from graphcast_ocean.mesh.importing import read_mesh
from graphcast_ocean.model.buckets import local_run
from graphcast_ocean.model.run import Run, load_weights
from graphcast_ocean.training.metrics import read_metrics
from graphcast_ocean.workflows.mesh_facts import mesh_facts

# Counting wet cells reads a frame of each variable, which is too slow for a whole reanalysis.
_MOST_VALUES_READ = 2e8
_STATIC = {"deptho", "glorys_deptho", "geopotential_at_surface", "land_sea_mask", "lsm"}


def describe(data: DataSettings) -> str:
    if data.endpoint is None and names_a_run(data.path[0]):
        return _describe_run(local_run(data.path[0]))
    path = Path(data.path[0])
    if path.suffix.lower() == ".msh" or (path.is_file() and _is_mesh(path)):
        return _lines(mesh_facts(read_mesh(path)))
    return _describe_archive(open_archive(data))


def _is_mesh(path: Path) -> bool:
    try:
        with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as dataset:
            return any(array.attrs.get("cf_role") == "mesh_topology" for array in dataset.values())
    except OSError:
        return False


def _lines(facts: dict[str, object]) -> str:
    return "\n".join(
        textwrap.fill(str(value), 110, initial_indent=f"{name:<11} ", subsequent_indent=" " * 12)
        for name, value in facts.items()
        if value
    )


def _describe_archive(archive: Archive) -> str:
    fields = list(archive.fields.values())
    timeline = shared_timeline(fields)
    facts: dict[str, object] = {
        "Data": archive.name,
        "Axes": ", ".join(f'{axis} is "{name}"' for axis, name in archive.axes.items()),
        "Grid": f"{archive.grid} ({'global' if archive.grid.is_global else 'regional'})",
        "Levels": "; ".join(
            dict.fromkeys(f"{len(f.levels)} of {f.levels.kind}: {f.levels}" for f in fields if f.levels)
        ),
        "Time": f"{timeline}, {len(timeline):,} frame{'s' * (len(timeline) > 1)}, {timeline.calendar} calendar"
        if timeline
        else "none",
        "Step": timeline and timeline.spacing,
        "Gaps": timeline and _gaps(timeline),
    }
    counted = sum(f.level_count * len(f.lat) * len(f.lon) for f in fields) <= _MOST_VALUES_READ
    rows = [
        ["Variable", "Units", "Frames", "Levels", "Mask", ""],
        *(_variable_row(field, counted) for field in fields),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return _lines(facts) + "\n\n" + "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _gaps(timeline: Timeline) -> str:
    if timeline.spacing is None:
        return "none"
    unit = timeline.spacing.unit
    gaps = np.flatnonzero(np.diff(timeline.ticks(unit)) != timeline.spacing.ticks(unit))
    listed = ", ".join(f"{timeline.label(gap)} to {timeline.label(gap + 1)}" for gap in gaps[:3])
    return f"{len(gaps)}: {listed}{', …' * (len(gaps) > 3)}" if len(gaps) else "none"


def _variable_row(field: Field, counted: bool) -> list[str]:
    mask = "given" if field.mask else "from NaNs"
    if conventions.is_sea_ice(field.name, field.attrs) and field.mask:
        mask = "the sea's"
    elif counted:
        wet = np.isfinite(field.read_sea(ONLY, *field.whole)).mean()
        mask = "none" if wet == 1 else f"{mask}, {wet:.1%} wet"
    readings = {
        "accumulated": conventions.is_accumulation,
        "angle": conventions.is_angle,
        "river discharge": conventions.is_river,
        "sea ice": conventions.is_sea_ice,
    }
    return [
        field.name,
        str(field.attrs.get("units", "")),
        f"{len(field.timeline):,}" if field.timeline else "static",
        str(len(field.levels)) if field.levels else "",
        mask,
        ", ".join(name for name, applies in readings.items() if applies(field.name, field.attrs)),
    ]


def _describe_run(folder: Path) -> str:
    run, metrics = Run.load(folder), read_metrics(folder)
    manifest, channels, resolved = run.manifest, run.channels, run.manifest.training.get("resolved", {})
    facts: dict[str, object] = {role.capitalize(): ", ".join(v.name for v in channels.of(role)) for role in ROLES}
    try:
        weights = f"{sum(weight.size for weight in load_weights(folder).values()):,} parameters"
    except UserError as error:
        weights = str(error)
    best = min(
        (line for line in metrics if "validation_loss" in line),
        key=lambda line: line["validation_loss"],
        default=None,
    )
    facts |= {
        "Levels": max((v.vertical for v in channels.variables if v.vertical), key=len, default=None),
        "Step": f"{channels.step}, from {channels.history} frames",
        "Grid": f"{run.domain.points.grid}; {len(run.domain.points):,} wet"
        if run.domain
        else f"global, {f'{manifest.resolution:g}°' if manifest.resolution else 'any spacing'}",
        "Network": f"{manifest.network}; {weights}",
        "Split": "; ".join(
            f"{name} {' to '.join(period)}" for name, period in resolved.get("split", {}).items() if period
        ),
        "Trained": resolved and f"{metrics[-1]['step'] if metrics else 0:,} of {resolved['training']['steps']:,} steps",
        "Best": best and f"validation loss {best['validation_loss']:.4g} at step {best['step']:,}",
        **{name.capitalize(): text for name, text in manifest.credits.items()},
    }
    if run.mesh is None:
        return _lines(facts)
    return f"{_lines(facts)}\n{_lines(mesh_facts(run.mesh, run.domain.points if run.domain else None))}"


def starting_experiment(data: DataSettings) -> str:
    """In an ocean data set, the sea's variables are predicted and the others force them."""
    archive = open_archive(data)
    usable = [f for f in archive.fields.values() if f.name in _STATIC or ("mask" not in f.name and f.dtype.kind != "b")]
    series = [field for field in usable if field.timeline and field.name not in _STATIC]
    timeline = shared_timeline(series)
    if timeline is None or len(timeline) < 3:
        raise UserError(f"Training needs at least 3 frames, but {archive.name} has {len(timeline or ())}.")
    marine = [f for f in series if conventions.is_marine(f.name, f.attrs) and not conventions.is_wave(f.name, f.attrs)]
    is_ocean = bool(marine) and not any(f.levels and f.levels.kind == "pressure" for f in series)
    state = (
        marine
        if is_ocean
        else [f for f in series if f not in marine and f.name not in ("sst", "sea_surface_temperature")] or series
    )
    task = {
        "state": [field.name for field in state],
        "forcing": [field.name for field in series if is_ocean and field not in state],
        "static": [field.name for field in usable if field not in series],
        "history": 2,
    }
    source = data.model_dump(mode="json", exclude_defaults=True)
    split = resolve_split(SplitSettings(), timeline, 2).model_dump(exclude_none=True)
    return tomli_w.dumps(
        {
            "data": source | {"path": source["path"][0] if len(data.path) == 1 else source["path"]},
            "task": task,
            "split": split,
        }
    )
