"""Finds a model's variable in a data set: by name, units, levels and grid."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from graphcast_ocean.data import conventions
from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.field import ONLY, Archive, Field, Index
from graphcast_ocean.data.resampling import aggregated
from graphcast_ocean.data.rivers import AT_SEA, RiverMouths
from graphcast_ocean.data.timeline import Step
from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.geometry.grid import Grid, Points, match_coordinates

PointReader = Callable[[Index, Float[np.ndarray, "time level point"]], None]
"""Writes the given frames into an array."""


def find_field(archive: Archive, name: str, attrs: conventions.Attributes, layered: bool | None) -> Field | None:
    """By its name, a known other name, or its CF standard name. `layered` says whether it must have levels."""

    def fits(field: Field) -> bool:
        return layered is None or (field.levels is not None if layered else field.level_count == 1)

    fields = {key: field for key, field in archive.fields.items() if fits(field)}
    for other in conventions.synonyms(name):
        if other in fields:
            return fields[other]
    if total := re.fullmatch(r"(.+)_(\d+)hr", name):
        hourly = find_field(archive, total[1], {}, layered)
        if hourly and hourly.timeline and hourly.timeline.spacing == Step(seconds=3600):
            return replace(aggregated(hourly, Step.parse(f"{total[2]}h"), "sum", rolling=True), name=name)
    standard = conventions.standard_name(attrs)
    alike = [field for field in fields.values() if standard and conventions.standard_name(field.attrs) == standard]
    if len(conventions.synonyms(name)) > 1:
        # Two known names that are not synonyms are different quantities, whatever their standard names.
        alike = [field for field in alike if len(conventions.synonyms(field.name)) == 1]
    return alike[0] if len(alike) == 1 else None


def require_field(archive: Archive, name: str, attrs: conventions.Attributes, layered: bool | None) -> Field:
    if field := find_field(archive, name, attrs, layered):
        return field
    if name in archive.fields:
        raise UserError(f'"{name}" in {archive.name} has {"no" if layered else "several"} levels, unlike the model\'s.')
    raise UserError(
        f'{archive.name} has no variable "{name}". Nearest: {nearest_names(name, archive.fields)}.\n'
        "If it is there under another name, `rename` it in the source."
    )


@dataclass(frozen=True, eq=False)
class Match:
    """A field, and where a model's levels lie in it."""

    field: Field
    levels: Index

    def locate(self, grid: Grid) -> tuple[Index, Index]:
        return match_coordinates(grid.lat, self.field.lat), match_coordinates(grid.lon, self.field.lon)

    def point_reader(self, points: Points, wanted: Bool[np.ndarray, "level point"] | None = None) -> PointReader:
        """Placeholders become NaN wherever values are `wanted`; elsewhere they may stay."""
        field, levels = self.field, self.levels
        if conventions.is_river(field.name, field.attrs) and AT_SEA not in field.attrs and not points.wet.all():
            return RiverMouths(field, points)
        rows, columns = self.locate(points.grid)
        rows, columns = rows[points.rows], columns[points.columns]
        if field.packed and np.array_equal(field.packed.cells, rows * len(field.lon) + columns):
            read_into = field.packed.read_into
            return lambda frames, out: read_into(frames, levels, out)
        box = np.arange(rows.min(), rows.max() + 1), np.arange(columns.min(), columns.max() + 1)
        in_box = (rows - rows.min()) * len(box[1]) + columns - columns.min()
        placeholders = np.zeros((len(levels), 0), bool) if field.sea is None else ~field.sea[levels][:, rows, columns]
        spoilt = np.nonzero(placeholders if wanted is None or field.sea is None else placeholders & wanted)

        def read(frames: Index, out: Float[np.ndarray, "time level point"]) -> None:
            for maps, packed in zip(field.read(frames, levels, *box), out, strict=True):
                # Any mode but the default lets NumPy write straight into `packed`.
                np.take(maps.reshape(len(maps), -1).astype(np.float32, copy=False), in_box, 1, packed, "wrap")
                packed[spoilt] = np.nan

        return read


def match_variable(archive: Archive, variable: Variable) -> Match:
    field = require_field(archive, variable.name, variable.attrs, bool(variable.levels))
    found, expected = field.attrs.get("units"), variable.attrs.get("units")
    if conventions.units_differ(found, expected):
        raise UserError(
            f'"{field.name}" is in {found} in {field.origin}, but the model works in {expected}.\n'
            "Convert it with the source's `scale` and `offset`, or correct its units attribute."
        )
    if not (field.levels and variable.vertical):
        return Match(field, ONLY)
    levels = field.levels.find(variable.levels)
    if (levels < 0).any() or {field.levels.kind, variable.level_kind} == {"depth", "pressure"}:
        raise UserError(
            f'The model needs "{variable.name}" at {variable.vertical[(levels < 0) | (levels >= 0).all()]},\n'
            f"but {field.origin} has it at {field.levels}."
        )
    return Match(field, levels)


def check_grid(archive: Archive, grid: Grid) -> None:
    if grid.find_in(archive.lat, archive.lon) is None:
        raise UserError(
            f"The model's grid has {grid},\nbut {archive.name} has {archive.grid}.\n"
            "Give data on the model's grid, or set `regrid` for the source."
        )
