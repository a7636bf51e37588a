"""The float64 sums from which all statistics follow. They add over blocks of frames."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.timeline import Ticks

_BLOCK_BYTES = 128 << 20


@dataclass
class Regression:
    """What a least-squares fit of each cell's series to a few shared terms needs."""

    count: int
    gram: Float[np.ndarray, "term term"]
    products: Float[np.ndarray, "channel term point"]
    squares: Float[np.ndarray, "channel point"]

    @classmethod
    def empty(cls, channels: int, terms: int, points: int) -> Self:
        return cls(0, np.zeros((terms, terms)), np.zeros((channels, terms, points)), np.zeros((channels, points)))

    def add_times(self, terms: Float[np.ndarray, "time term"]) -> None:
        self.count += len(terms)
        self.gram += terms.T @ terms

    def add_values(
        self, channel: int, terms: Float[np.ndarray, "time term"], values: Float[np.ndarray, "time point"]
    ) -> None:
        self.products[channel] += terms.T @ values
        self.squares[channel] += np.einsum("tp,tp->p", values, values)

    def add(self, other: "Regression") -> None:
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))

    def fit(self) -> Float[np.ndarray, "channel term point"]:
        # Terms that the frames cannot tell apart, such as the sixth harmonic's cosine in monthly data, get zero.
        return np.linalg.pinv(self.gram, rcond=1e-4, hermitian=True) @ self.products

    def mean_square(
        self, about: Float[np.ndarray, "channel term point"] | None = None
    ) -> Float[np.ndarray, "channel point"]:
        explained = 0 if about is None else (about * (2 * self.products - self.gram @ about)).sum(axis=1)
        return (self.squares - explained).clip(0) / max(self.count, 1)


@dataclass
class Sums:
    origin: Float[np.ndarray, "channel point"]
    """The first frame. Values are summed about it, so a cell that never changes has sums of exactly zero."""
    values: Regression
    increments: Regression
    quietest: Float[np.ndarray, "channel"]
    loudest: Float[np.ndarray, "channel"]

    def add(self, other: "Sums") -> None:
        self.values.add(other.values)
        self.increments.add(other.increments)
        self.quietest = np.minimum(self.quietest, other.quietest)
        self.loudest = np.maximum(self.loudest, other.loudest)


def magnitudes(
    frames: Float[np.ndarray, "*time channel point"], wet: Bool[np.ndarray, "channel point"]
) -> Float[np.ndarray, "*time channel"]:
    """The root mean square of each field over its wet points."""
    squares = [
        np.square(frames[..., c, mask], dtype=float).sum(axis=-1) / max(mask.sum(), 1) for c, mask in enumerate(wet)
    ]
    return np.sqrt(np.stack(squares, axis=-1))


def block_length(record: Record, variable: Variable) -> int:
    return int(np.clip(_BLOCK_BYTES // record.frame_bytes([variable]), 4, 1024))


def sum_frames(
    record: Record,
    variable: Variable,
    ticks: Int[np.ndarray, "time"],
    period: Ticks,
    cycle: Cycle,
    seasonal: bool,
) -> Sums:
    """Over `ticks`, and for a state variable over the steps from them that end within `period`."""
    clock, wet = record.clock, record.domain.mask[record.channels.span([variable])]
    change_terms = cycle.size if seasonal else 0
    sums = Sums(
        np.where(wet, record.read([variable], period[:1])[0], 0),
        Regression.empty(len(wet), cycle.size, wet.shape[1]),
        Regression.empty(len(wet), change_terms, wet.shape[1]),
        np.full(len(wet), np.inf),
        np.zeros(len(wet)),
    )
    for block in np.array_split(ticks, -(-len(ticks) // block_length(record, variable))):
        before = block[np.isin(block + clock.stride, period) & (variable.role == "state")]
        needed = np.union1d(block, before + clock.stride)
        frames, basis = record.read([variable], needed), cycle.basis(clock, needed)
        own, earlier, later = (np.searchsorted(needed, part) for part in (block, before, before + clock.stride))
        changes = (basis[later] - basis[earlier])[:, :change_terms]
        sums.values.add_times(basis[own])
        sums.increments.add_times(changes)
        for channel, mask in enumerate(wet):
            values = np.where(mask, frames[:, channel], 0) - sums.origin[channel].astype(np.float64)
            sums.values.add_values(channel, basis[own], values[own])
            sums.increments.add_values(channel, changes, values[later] - values[earlier])
        sizes = magnitudes(frames, wet)
        sums.quietest = np.minimum(sums.quietest, sizes.min(axis=0))
        sums.loudest = np.maximum(sums.loudest, sizes.max(axis=0))
    return sums
