"""A variable that is read on demand, and a data set made of such variables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from graphcast_ocean.data.timeline import Timeline
from graphcast_ocean.data.vertical import Levels
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Grid

Index = Int[np.ndarray, "_n"]
Maps = Float[np.ndarray, "time level lat lon"]
ONLY = np.zeros(1, int)
"""The index into an axis that a field does not have."""


@dataclass(frozen=True, eq=False)
class Field:
    """One variable on its own axes, in the order in which they were given."""

    name: str
    origin: str
    attrs: dict[str, Any]
    dtype: np.dtype
    timeline: Timeline | None
    levels: Levels | None
    lat: Float[np.ndarray, "lat"]
    lon: Float[np.ndarray, "lon"]
    read: Callable[[Index, Index, Index, Index], Maps]
    """From frames, levels, rows and columns. The result may be the source's own memory: never write to it."""
    mask: Callable[[], Bool[np.ndarray, "level lat lon"]] | None = None
    """Where values count, if the source says so. `read` returns placeholders elsewhere."""
    native: "Field | None" = None
    """What this was regridded from."""
    packed: "Packed | None" = None

    @property
    def level_count(self) -> int:
        return len(self.levels) if self.levels else 1

    @property
    def whole(self) -> tuple[Index, Index, Index]:
        """All levels, rows and columns."""
        return np.arange(self.level_count), np.arange(len(self.lat)), np.arange(len(self.lon))

    @cached_property
    def sea(self) -> Bool[np.ndarray, "level lat lon"] | None:
        return None if self.mask is None else self.mask()

    def read_sea(self, frames: Index, levels: Index, rows: Index, columns: Index) -> Maps:
        """Like `read`, with NaN in place of placeholders."""
        values = self.read(frames, levels, rows, columns)
        return values if self.sea is None else np.where(self.sea[np.ix_(levels, rows, columns)], values, np.nan)


@dataclass(frozen=True, eq=False)
class Packed:
    """A shorter way to a field that is stored as wet points already."""

    cells: Int[np.ndarray, "point"]
    read_into: Callable[[Index, Index, Float[np.ndarray, "time level point"]], None]


@dataclass(frozen=True, eq=False)
class Archive:
    """Fields that all cover one grid. Each may cover other times and levels."""

    name: str
    lat: Float[np.ndarray, "lat"]
    lon: Float[np.ndarray, "lon"]
    fields: Mapping[str, Field]
    axes: Mapping[str, str]
    """The user's names for "level", "lat" and "lon", in the user's order."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    identity: Callable[[], str] | None = None
    """Gives a text that changes whenever the data may have, for which it looks at every file."""
    made_from: Sequence[Sequence[str]] = ()
    """The paths of the further sources that a prepared store holds already."""
    conversions: Mapping[str, Any] = field(default_factory=dict)
    """Those that the values of a prepared store have been through."""
    statistics_folder: Path | None = None

    @cached_property
    def grid(self) -> Grid:
        return Grid.from_coordinates(self.lat, self.lon)


def as_slice(index: Index) -> slice | Index:
    """Consecutive indices as a slice, which every storage library reads faster."""
    return slice(int(index[0]), int(index[-1]) + 1) if len(index) and (np.diff(index) == 1).all() else index


def naming_failures(read: Callable[..., Any], timeline: Timeline | None, description: str) -> Callable[..., Any]:
    """Wraps a function that reads frames, so that a failure names the variable and the first frame at fault."""
    return partial(_guarded_read, read, timeline, description)


def _guarded_read(
    read: Callable[..., Any], timeline: Timeline | None, description: str, frames: Index, *where: Any
) -> Any:
    try:
        return read(frames, *where)
    except Exception as error:  # Every codec and every server has errors of its own.
        for half in np.array_split(frames, 2) if len(frames) > 1 else ():
            _guarded_read(read, timeline, description, half, *where)
        when = f" at {timeline[np.unique(frames)]}" if timeline else ""
        raise UserError(f"Cannot read {description}{when}: {str(error) or type(error).__name__}") from error
