"""What scoring needs of a forecasting system, be it a run or a file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.conventions import standard_name
from graphcast_ocean.data.field import Archive, Field, Index, Maps
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.split import SplitSettings
from graphcast_ocean.data.timeline import Clock, Step
from graphcast_ocean.geometry.grid import Grid, match_coordinates
from graphcast_ocean.model.submission import VARIABLES

OCEAN_NAMES = {short: standard for short, (standard, _) in VARIABLES.items()}
LARGEST_VALUE = 1e15
"""Beyond this a value is an undeclared fill value or a blow-up, and its square would overflow."""

Block = Callable[[Variable], Maps]
"""One lead of some consecutive starts. Gives the maps of a variable, at whichever of its levels are asked for."""


class Stream(NamedTuple):
    size: int
    """The number of starts in a block that suits the system."""
    insists: bool
    """Whether another number costs memory, as it does for a run."""
    blocks: Callable[[int], Iterator[Sequence[Block]]]
    """From a number of starts in a block: every lead of the first block, then of the second, and so on.

    Each comes once for each member.
    """


class Contender(Protocol):
    variables: tuple[Variable, ...]
    grid: Grid
    step: Step | None
    """None if a lead counts the truth's frames."""
    leads: Sequence[int]
    members: int
    boundary: int
    split: SplitSettings
    folder: Path | None
    """Where a run keeps its training curve."""

    def starts(self, clock: Clock, steps: int) -> Starts: ...

    def stream(self, clock: Clock, starts: Starts, leads: Sequence[int], grid: Grid) -> Stream: ...


def ocean_name(variable: Variable | Field) -> str | None:
    """Copernicus Marine's name for it, if it is one of the five quantities that OceanBench scores."""
    called = (variable.name, standard_name(variable.attrs))
    return next((short for short, standard in OCEAN_NAMES.items() if short in called or standard in called), None)


def with_standard_names(archive: Archive) -> Archive:
    """So that "thetao" meets "sea_water_potential_temperature" even where files have no attributes."""
    named = {
        key: replace(field, attrs=field.attrs | {"standard_name": OCEAN_NAMES[short]})
        for key, field in archive.fields.items()
        if not standard_name(field.attrs) and (short := ocean_name(field))
    }
    return replace(archive, fields={**archive.fields, **named})


def read_maps(field: Field, frames: Index, levels: Index, grid: Grid) -> Maps:
    rows, columns = match_coordinates(grid.lat, field.lat), match_coordinates(grid.lon, field.lon)
    return field.read_sea(frames, levels, rows, columns).astype(np.float32, copy=False)
