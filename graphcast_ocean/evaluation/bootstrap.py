"""Intervals on the difference between two systems' RMSE, from a circular block bootstrap over starts."""

from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri, stdtrit

CONFIDENCE = 0.95
FEWEST_STARTS = 8
_RESAMPLES, _FEWEST_BLOCKS = 1000, 4


def difference_interval(
    first: Float[np.ndarray, "start case"],
    second: Float[np.ndarray, "start case"],
    weight: Float[np.ndarray, "start case"],
) -> Float[np.ndarray, "2 case"]:
    """From weighted sums of squared errors, in order of time. Both systems meet the same draws of starts."""
    used = weight.sum(axis=1) > 0
    if (count := int(used.sum())) < FEWEST_STARTS:
        return np.full((2, weight.shape[1]), np.nan)
    first, second, weight = first[used], second[used], weight[used]
    length = _block_length((first - second).sum(axis=1) / weight.sum(axis=1))
    times = _times_drawn(count, length)
    with np.errstate(invalid="ignore", divide="ignore"):
        drawn = (np.sqrt(first.T @ times) - np.sqrt(second.T @ times)) / np.sqrt(weight.T @ times)
        estimate = (np.sqrt(first.sum(axis=0)) - np.sqrt(second.sum(axis=0))) / np.sqrt(weight.sum(axis=0))
    # With few blocks the percentiles lie too close together, as a normal interval is narrower than Student's.
    blocks, upper = count / length, (1 + CONFIDENCE) / 2
    widening = np.sqrt(blocks / (blocks - 1)) * stdtrit(blocks - 1, upper) / ndtri(upper)
    tail = round((1 - upper) * _RESAMPLES)
    return estimate + widening * (np.sort(drawn, axis=1)[:, [tail, -1 - tail]].T - estimate)


def _block_length(differences: Float[np.ndarray, "start"]) -> int:
    """The more a start resembles the one before, the longer the blocks must be to keep that resemblance."""
    count, departures = len(differences), differences - differences.mean()
    correlation = max(0, departures[1:] @ departures[:-1] / (departures @ departures or 1))
    # Blocks of this length miss a tenth of the variance of the mean of a first-order autoregression.
    memory = 20 * correlation / (1 - correlation**2)
    return int(min(np.ceil(max(memory, count ** (1 / 3))), count // _FEWEST_BLOCKS))


@lru_cache(maxsize=32)
def _times_drawn(count: int, length: int) -> Float[np.ndarray, "start resample"]:
    firsts = np.random.default_rng(0).integers(count, size=(_RESAMPLES, -(-count // length), 1))
    drawn = ((firsts + np.arange(length)) % count).reshape(_RESAMPLES, -1)[:, :count]
    return np.stack([np.bincount(row, minlength=count) for row in drawn], axis=1).astype(float)
