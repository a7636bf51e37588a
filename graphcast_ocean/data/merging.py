"""Joins downloads that are split by variable, time or level, and sources on one grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int

from graphcast_ocean.data.conventions import units_differ
from graphcast_ocean.data.field import ONLY, Archive, Field, Index, Maps
from graphcast_ocean.data.timeline import Timeline
from graphcast_ocean.data.vertical import all_levels
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import match_coordinates


def merge(archives: Sequence[Archive], name: str) -> Archive:
    """On the smallest of their grids, which all the others must contain."""
    reference = min(archives, key=lambda archive: np.prod(archive.grid.shape))
    pieces: dict[str, list[Field]] = {}
    for archive in archives:
        if reference.grid.find_in(archive.lat, archive.lon) is None:
            raise UserError(
                f"{reference.name} has {reference.grid},\nbut {archive.name} has {archive.grid}.\n"
                "To use both, give one as a further source with `regrid`."
            )
        for field in archive.fields.values():
            pieces.setdefault(field.name, []).append(field)
    fields = {variable: _join(parts, reference, name) for variable, parts in pieces.items()}
    axes = max((archive.axes for archive in archives), key=len)
    return Archive(name, reference.lat, reference.lon, fields, axes, archives[0].attrs)


def shared_timeline(fields: Sequence[Field]) -> Timeline | None:
    """Every time that any of the fields has. They must agree on calendar and spacing."""
    timed = {id(field.timeline): (field, field.timeline) for field in fields if field.timeline}
    if not timed:
        return None
    first, reference = max(timed.values(), key=lambda pair: len(pair[1]) > 1)
    for field, timeline in timed.values():
        if timeline.spacing not in (None, reference.spacing):
            raise UserError(
                f'"{first.name}" in {first.origin} has frames {reference.spacing} apart, but "{field.name}" in '
                f"{field.origin} has them {timeline.spacing} apart.\n"
                "Give the finer one as a further source with `aggregate`."
            )
    return reference if len(timed) == 1 else _union([field for field, _ in timed.values()], reference)[0]


def _union(fields: Sequence[Field], spaced: Timeline | None = None) -> tuple[Timeline, Int[np.ndarray, "frame"]]:
    """The distinct times, and which of them each frame of each field is."""
    lines = [field.timeline for field in fields if field.timeline]
    for field, line in zip(fields, lines, strict=True):
        lines[0].check_calendar(fields[0].origin, line, field.origin)
    joined = Timeline(np.concatenate([line.seconds for line in lines]), lines[0].calendar)
    spacing = (spaced or max(lines, key=len)).spacing or joined.spacing
    _, first, position = np.unique(joined.ticks(spacing.unit if spacing else "second"), True, True)
    return joined[first], position


def _join(pieces: list[Field], reference: Archive, origin: str) -> Field:
    # A constant that every file repeats, or that one file stamps with a time, is still one field.
    timed = [piece for piece in pieces if piece.timeline]
    if not timed and len({tuple(piece.levels.values) for piece in pieces if piece.levels}) > 1:
        raise UserError(f'The static "{pieces[0].name}" is split by level over the files of {origin}. Join them first.')
    pieces = timed or pieces[:1]
    first = pieces[0]
    for piece in pieces:
        if units_differ(first.attrs.get("units"), piece.attrs.get("units")):
            raise UserError(
                f'"{first.name}" is in {first.attrs["units"]} in {first.origin}, '
                f"but in {piece.attrs['units']} in {piece.origin}."
            )
        if (piece.levels is None) != (first.levels is None):
            raise UserError(
                f'"{first.name}" has levels in only one of {first.origin} and {piece.origin}. `rename` one of them.'
            )
    if first.timeline is None or (len(pieces) == 1 and not first.timeline.has_duplicates):
        return first
    timeline, positions = _union(pieces)
    levels = first.levels and all_levels([piece.levels for piece in pieces if piece.levels], origin)
    # For each time and level: the piece that has it, and the frame and level there.
    table = np.full((3, len(timeline), len(levels) if levels else 1), -1, np.int32)
    ends = np.cumsum([len(piece.timeline or ()) for piece in pieces])
    for number, (piece, times) in enumerate(zip(pieces, np.split(positions, ends[:-1]), strict=True)):
        own_levels = levels.find(piece.levels.values) if levels and piece.levels else ONLY
        block = np.ix_(times, own_levels)
        owners = table[0][block].max(axis=1)
        if (twice := np.flatnonzero((owners >= 0) | (np.diff(times, prepend=-1) == 0))).size:
            files = {piece.origin, pieces[owners[twice[0]]].origin if owners[twice[0]] >= 0 else piece.origin}
            raise UserError(
                f'"{piece.name}" has two frames for {timeline.label(times[twice[0]])}, in '
                f"{' and '.join(sorted(files))}."
                "\nRemove one of them."
            )
        table[0][block], table[1][block], table[2][block] = (
            number,
            np.arange(len(times))[:, None],
            piece.whole[0],
        )
    mosaic = _Mosaic(pieces, table, reference.lat, reference.lon)
    return replace(
        first,
        origin=origin,
        dtype=np.dtype(np.float32),
        timeline=timeline,
        levels=levels,
        lat=reference.lat,
        lon=reference.lon,
        read=mosaic,
        mask=None,
        native=None,
        packed=None,
    )


@dataclass(frozen=True, eq=False)
class _Mosaic:
    pieces: list[Field]
    table: Int[np.ndarray, "3 time level"]
    lat: np.ndarray
    lon: np.ndarray

    def __call__(self, frames: Index, levels: Index, rows: Index, columns: Index) -> Maps:
        numbers, own_frames, own_levels = self.table[:, frames][:, :, levels]
        values = np.empty((len(frames), len(levels), len(rows), len(columns)), np.float32)
        values[numbers < 0] = np.nan
        for number in np.unique(numbers[numbers >= 0]):
            piece, owned = self.pieces[number], numbers == number
            at_times, at_levels = np.flatnonzero(owned.any(axis=1)), np.flatnonzero(owned.any(axis=0))
            maps = piece.read_sea(
                own_frames[at_times, at_levels[0]],
                own_levels[at_times[0], at_levels],
                match_coordinates(self.lat[rows], piece.lat),
                match_coordinates(self.lon[columns], piece.lon),
            )
            if owned.all():
                return maps.astype(np.float32, copy=False)
            values[np.ix_(at_times, at_levels)] = maps
        return values
