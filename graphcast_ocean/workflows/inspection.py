"""`inspect`: says what was understood of a data set, a mesh or a run."""

import textwrap
from pathlib import Path

import numpy as np
import xarray as xr

from graphcast_ocean.data import conventions
from graphcast_ocean.data.field import ONLY, Archive, Field
from graphcast_ocean.data.merging import shared_timeline
from graphcast_ocean.data.opening import open_archive
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.data.timeline import Timeline
from graphcast_ocean.evaluation.locations import names_a_run
from graphcast_ocean.mesh.ugrid import topology_of
from graphcast_ocean.model.buckets import local_run

# Counting wet cells reads a frame of each variable, which is too slow for a whole reanalysis.
_MOST_VALUES_READ = 2e8


def describe(data: DataSettings) -> str:
    if data.endpoint is None and names_a_run(data.path[0]):
        from graphcast_ocean.workflows.run_facts import run_facts

        return _lines(run_facts(local_run(data.path[0])))
    path = Path(data.path[0])
    if path.suffix.lower() == ".msh" or (path.is_file() and _is_mesh(path)):
        from graphcast_ocean.mesh.importing import read_mesh
        from graphcast_ocean.workflows.mesh_facts import mesh_facts

        return _lines(mesh_facts(read_mesh(path)))
    return _describe_archive(open_archive(data))


def _is_mesh(path: Path) -> bool:
    try:
        with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as dataset:
            return topology_of(dataset) is not None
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
