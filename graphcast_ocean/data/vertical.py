"""Vertical levels, matched by what they measure rather than by their labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float, Int

from graphcast_ocean.errors import UserError

LevelKind = Literal["depth", "pressure", "other"]
LEVEL_ATTRIBUTES: dict[LevelKind, dict[str, str]] = {
    "depth": {"standard_name": "depth", "units": "m", "positive": "down"},
    "pressure": {"standard_name": "air_pressure", "units": "hPa", "positive": "down"},
    "other": {},
}


@dataclass(frozen=True, eq=False)
class Levels:
    kind: LevelKind
    values: Float[np.ndarray, "level"]
    """Metres or hectopascals."""
    labels: Float[np.ndarray, "level"]
    """The coordinate as the data has it: in ARCO-OCEAN, indices."""
    attrs: dict[str, Any]

    @classmethod
    def of(cls, kind: LevelKind, values: Sequence[float] | np.ndarray) -> Self:
        return cls(kind, np.asarray(values, float), np.asarray(values), LEVEL_ATTRIBUTES[kind])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Levels":
        return Levels(self.kind, self.values[index], self.labels[index], self.attrs)

    def __str__(self) -> str:
        listed = ", ".join(f"{value:.5g}" for value in self.values)
        return f"{listed} {LEVEL_ATTRIBUTES[self.kind].get('units', '')}".strip()

    def find(self, wanted: Sequence[float] | np.ndarray) -> Int[np.ndarray, "wanted"]:
        """Index of each wanted value, or −1. Depths are commonly quoted to the centimetre."""
        distance = np.abs(np.asarray(wanted, float)[:, None] - self.values)
        tolerance = 1e-4 * np.abs(np.asarray(wanted)) + (0.006 if self.kind == "depth" else 1e-9)
        return np.where(distance.min(axis=1) <= tolerance, distance.argmin(axis=1), -1)

    def coordinates(self, dimension: str) -> dict[str, Any]:
        coordinates = {dimension: (dimension, self.labels, self.attrs)}
        if not np.allclose(np.abs(self.labels), np.abs(self.values)) and dimension != self.kind:
            coordinates[self.kind] = (dimension, self.values, LEVEL_ATTRIBUTES[self.kind])
        return coordinates


def all_levels(several: Sequence[Levels], where: str) -> Levels:
    """Every level that any of them has."""
    if len(kinds := {levels.kind for levels in several}) > 1:
        raise UserError(
            f"{where} mixes levels of {' and '.join(sorted(kinds))}, which cannot share one axis.\n"
            "Choose `variables` of one kind."
        )
    union = max(several, key=len)
    for levels in several:
        if (new := levels.values[union.find(levels.values) < 0]).size:
            union = Levels.of(union.kind, np.sort(np.concatenate([union.values, new])))
    return union
