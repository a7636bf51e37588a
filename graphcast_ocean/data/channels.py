"""The variables of a model, and where each lies along the channel axis of packed arrays."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float

from graphcast_ocean.data import conventions
from graphcast_ocean.data.sources import StepText
from graphcast_ocean.data.vertical import LevelKind, Levels
from graphcast_ocean.settings import Settings

Role = Literal["state", "output", "forcing", "static"]
ROLES: tuple[Role, ...] = ("state", "output", "forcing", "static")
Label = tuple[str, float, int]
"""A channel's variable, its level, and 1 for the cosine of an angle."""


class Variable(Settings):
    name: str
    role: Role
    attrs: dict[str, str] = {}  # noqa: RUF012
    levels: tuple[float, ...] = ()
    level_kind: LevelKind = "other"
    angle: bool = False
    """Enters as two channels for each level: all the sines, then all the cosines."""
    with_history: bool = False
    """A forcing that is read at the input times as well as at the target time."""
    weight: float = 1.0
    bounds: tuple[float, ...] = ()

    @property
    def level_count(self) -> int:
        return len(self.levels) or 1

    @property
    def size(self) -> int:
        return self.level_count * (2 if self.angle else 1)

    @property
    def vertical(self) -> Levels | None:
        return Levels.of(self.level_kind, self.levels) if self.levels else None

    @property
    def is_sea_ice(self) -> bool:
        return conventions.is_sea_ice(self.name, self.attrs)

    @property
    def channel_names(self) -> list[str]:
        names = [f"{self.name}@{level:g}" for level in self.levels] or [self.name]
        return [f"{wave}({name})" for wave in ("sin", "cos") for name in names] if self.angle else names

    def describe(self, channel: int) -> str:
        level = channel % self.level_count
        return f'"{self.name}"' + (f" at {self.vertical[[level]]}" if self.vertical else "")

    def encoded(self, values: Float[np.ndarray, "*n level point"]) -> Float[np.ndarray, "*n channel point"]:
        return (
            np.concatenate([wave(np.deg2rad(values)) for wave in (np.sin, np.cos)], axis=-2) if self.angle else values
        )

    def physical(self, channels: Float[np.ndarray, "*n channel point"]) -> Float[np.ndarray, "*n level point"]:
        return np.rad2deg(np.arctan2(*np.split(channels, 2, axis=-2))) % 360 if self.angle else channels


class Channels(Settings):
    """Variables in the order of `ROLES`, each with its levels ascending."""

    variables: tuple[Variable, ...]
    history: int
    step: StepText
    inputs: Literal["differences", "frames"] = "differences"
    """The last frame and the changes between frames, or every frame as DeepMind's models read them."""
    prediction: Literal["increment", "direct"] = "increment"
    boundary: int = 0
    boundary_from_parent: bool = False

    def of(self, *roles: Role) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.role in roles)

    @property
    def predicted(self) -> tuple[Variable, ...]:
        return self.of("state", "output")

    @property
    def forcing_history(self) -> int:
        """How many frames before the first target time a sample's forcing starts."""
        return self.history if any(variable.with_history for variable in self.variables) else 0

    def span(self, variables: Sequence[Variable]) -> slice:
        """The channels of consecutive variables."""
        start = size_of(self.variables[: self.variables.index(variables[0])]) if variables else 0
        return slice(start, start + size_of(variables))


def size_of(variables: Iterable[Variable]) -> int:
    return sum(variable.size for variable in variables)


def labels_of(variables: Iterable[Variable]) -> list[Label]:
    """Levels are rounded, since one product stores in float32 what another stores in float64."""
    return [
        (v.name, float(f"{level:.5g}"), part)
        for v in variables
        for part in range(1 + v.angle)
        for level in v.levels or [0]
    ]


def with_spans(variables: Sequence[Variable]) -> list[tuple[Variable, slice]]:
    """Each variable with its channels in an array that holds just these variables."""
    ends = np.cumsum([variable.size for variable in variables], dtype=int).tolist()
    return [(variable, slice(end - variable.size, end)) for variable, end in zip(variables, ends, strict=True)]
