"""Row tables, which turn a sum over each node's edges into gathers of fixed width.

A scatter is slow on TPUs and not reproducible on GPUs, so neither the forward nor the backward pass has one.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

# An index that is out of range for any array; a gather reads zeros there.
PADDING = np.iinfo(np.int32).max


class RowTable(NamedTuple):
    """Which owner each item has, and the reverse: the items of each owner.

    Every owner has a row in the first tier. One with more items than fit there has a row in the next tier as
    well, and so on, so that a few hubs do not widen the rows of all the others.
    """

    owners: Int[np.ndarray, "*chunk item"]
    tiers: tuple[Int[np.ndarray, "*chunk _row _slot"], ...]
    continuations: tuple[Int[np.ndarray, "*chunk _row"], ...]
    """For each row of each tier but the last, the same owner's row in the next tier."""


def row_table(owners: Int[np.ndarray, "*chunk item"], count: int) -> RowTable:
    """The table for `count` owners; with a leading axis, one table of the same shape for each chunk."""
    chunked = np.atleast_2d(owners)
    chunks, items = chunked.shape
    real = np.flatnonzero(chunked != PADDING)
    keys = (chunked + np.arange(chunks)[:, None] * count).ravel()[real]
    by_owner = (real[np.argsort(keys, kind="stable")] % items).astype(np.int32)
    remaining = np.bincount(keys, minlength=chunks * count)
    first, chunk = np.cumsum(remaining) - remaining, np.arange(chunks).repeat(count)
    tiers, continuations = [], []
    while True:
        slots = np.arange(_tier_width(remaining, len(real)))
        rows = np.where(slots < remaining[:, None], by_owner.take(first[:, None] + slots, mode="clip"), PADDING)
        tiers.append(by_chunk(rows, chunk, chunks, PADDING))
        more = remaining > len(slots)
        if not more.any():
            break
        next_row = np.full(len(more), PADDING, np.int32)
        next_row[more] = rank_in_run(chunk[more])
        continuations.append(by_chunk(next_row, chunk, chunks, PADDING))
        first, remaining, chunk = first[more] + len(slots), remaining[more] - len(slots), chunk[more]
    keep = slice(None) if owners.ndim == 2 else 0
    return RowTable(
        owners.astype(np.int32),
        tuple(tier[keep] for tier in tiers),
        tuple(rows[keep] for rows in continuations),
    )


def _tier_width(remaining: Int[np.ndarray, "owner"], items: int) -> int:
    """The widest rows that are mostly full. A small allowance ends a thin tail of hubs in one tier."""
    owners_with_more = len(remaining) - np.cumsum(np.bincount(remaining))[:-1]
    filled = np.cumsum(owners_with_more)
    affordable = len(remaining) * np.arange(1, len(filled) + 1) <= 1.3 * filled + 0.05 * items
    return max(1, int(affordable.sum()))


def pack_rows(keys: Int[np.ndarray, "item"], padding: float) -> Int[np.ndarray, "row slot"]:
    """Items in rows of one width, each row within one key, as wide as `padding` slots for each item allow."""
    order = np.argsort(keys, kind="stable").astype(np.int32)
    rank = rank_in_run(keys[order])
    counts = np.diff(np.flatnonzero(rank == 0), append=len(keys))
    width = max(w for w in (1, 2, 3, 4, 6, 8, 12, 16) if (-(-counts // w)).sum() * w <= padding * len(keys))
    slot = rank % width
    row = np.cumsum(slot == 0) - 1
    rows = np.full((row[-1] + 1) * width, PADDING, np.int32)
    rows[row * width + slot] = order
    return rows.reshape(-1, width)


def rank_in_run(sorted_keys: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    """0, 1, 2, … along each run of equal keys."""
    starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
    return np.arange(len(sorted_keys)) - starts.repeat(np.diff(starts, append=len(sorted_keys)))


def by_chunk(
    values: Shaped[np.ndarray, "n *rest"], chunk: Int[np.ndarray, "n"], chunks: int, fill: int
) -> Shaped[np.ndarray, "chunk most *rest"]:
    """Values sorted by chunk, stacked along a new axis and padded to the fullest chunk."""
    counts = np.bincount(chunk, minlength=chunks)
    stacked = np.full((chunks, counts.max(), *values.shape[1:]), fill, values.dtype)
    for target, part in zip(stacked, np.split(values, np.cumsum(counts)[:-1]), strict=True):
        target[: len(part)] = part
    return stacked
