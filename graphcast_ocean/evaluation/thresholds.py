"""What counts as an extreme at each cell: percentiles of its anomalies in the training period."""

import numpy as np
from jaxtyping import Float

from graphcast_ocean.console import tracked
from graphcast_ocean.data.channels import with_spans
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.timeline import Ticks
from graphcast_ocean.evaluation.baselines import BLOCK_BYTES, Baselines, Climatology, affordable, cached_fit


def local_thresholds(baselines: Baselines, tail: float) -> Float[np.ndarray, "2 channel point"] | None:
    """The share `tail` of frames lies below the first, and as many above the second. None if there are too few."""
    record, climatology = baselines.record, baselines.climatology
    if climatology is None or tail * len(baselines.past) < 1:
        return None
    # With ten frames beyond it, a threshold gives its cell the intended share of events to within about a third.
    ticks = affordable(baselines.past, record.frame_bytes(record.channels.variables), round(10 / tail))
    # A further frame of the same climate exceeds the k-th largest of n with the probability k / (n + 1).
    rank = round(tail * (len(ticks) + 1))
    return cached_fit("thresholds", _ranked, record, climatology, ticks, rank)


def _ranked(record: Record, climatology: Climatology, ticks: Ticks, rank: int) -> Float[np.ndarray, "2 channel point"]:
    found = np.zeros((2, *record.domain.mask.shape), np.float32)
    variables = [pair for pair in with_spans(record.channels.variables) if not pair[0].angle]
    for variable, span in tracked(variables, len(variables), "Thresholds"):
        kept = np.zeros((*found[0, span].shape, 0), np.float32)
        size = max(rank, BLOCK_BYTES // record.frame_bytes([variable]))
        for block in np.array_split(ticks, -(-len(ticks) // size)):
            anomalies = record.read([variable], block) - climatology.at(record, variable, block)
            kept = np.concatenate([kept, np.moveaxis(anomalies, 0, -1)], axis=-1)
            kept.sort()
            # Only the two tails are kept, so the training period is never in memory at once.
            kept = np.delete(kept, np.s_[rank:-rank], axis=-1)
        found[:, span] = kept[..., rank - 1], kept[..., -rank]
    return found
