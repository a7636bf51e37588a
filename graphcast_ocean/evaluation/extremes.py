"""Scores of extremes: whether a field's tails are as long as the truth's, and whether local events are foreseen."""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Float

from graphcast_ocean.evaluation.terms import Counted, Metrics, Sums, Terms, Values

DEFAULT_TAIL = 0.1
Thresholds = Float[np.ndarray, "2 level point"]
"""The anomalies below and above which a cell has an event."""
_SIDES = ("low", "high")
_QUANTILES = np.array([[0.01, 0.05, 0.1], [0.9, 0.95, 0.99]])
# Cells of equal area put a quantile exactly between two of them, where rounding must not decide.
_SLACK = 1e-9


def quantile_sums(
    kind: str, forecasts: Mapping[str, Values], truth: Values, counts: Counted, area: Float[np.ndarray, "point region"]
) -> Iterator[tuple[tuple[str, str], Float[np.ndarray, "start level region"]]]:
    """For each side, how much further out than the truth's each forecast's quantiles lie. `kind` names the metric."""
    true = _quantiles(truth, counts, area)
    for side, size in zip(_SIDES, np.abs(true).sum(axis=1), strict=True):
        yield ("", f"{kind}_{side}"), size
    for system, values in forecasts.items():
        low, high = (_quantiles(values, counts, area) - true).sum(axis=1)
        yield from (((system, f"{kind}_low"), -low), ((system, f"{kind}_high"), high))


def _quantiles(
    values: Values, counts: Counted, area: Float[np.ndarray, "point region"]
) -> Float[np.ndarray, "side quantile start level region"]:
    """Of each map: the least value that so much of the area does not exceed. Zero where a region has no cell."""
    found = np.zeros((*_QUANTILES.shape, *values.shape[:2], area.shape[1]))
    for start, level in np.argwhere(counts.any(axis=-1)):
        field, cells = values[start, level], np.flatnonzero(counts[start, level])
        cells = cells[np.argsort(field[cells])]
        for region, covered in enumerate(area.take(cells, axis=0).cumsum(axis=0, dtype=float).T):
            if covered[-1]:
                found[..., start, level, region] = field[
                    cells[covered.searchsorted((_QUANTILES - _SLACK) * covered[-1])]
                ]
    return found


def quantile_metrics(system: str, sums: Sums) -> Metrics:
    for kind in ("rqe", "rqe_anomaly"):
        if ("", f"{kind}_low") in sums:
            excess, size = ([sums[who, f"{kind}_{side}"] for side in _SIDES] for who in (system, ""))
            yield (system, kind), (excess[0] + excess[1]) / (size[0] + size[1])
            for at, side in enumerate(_SIDES):
                yield (system, f"{kind}_{side}"), excess[at] / size[at]


class Events:
    """Where the truth's anomaly lies beyond its cell's thresholds."""

    def __init__(self, anomaly: Values, thresholds: Thresholds, counts: Counted) -> None:
        self.thresholds, self.counts = thresholds, counts
        self.happened = self._beyond(anomaly)

    def _beyond(self, anomaly: Values) -> Bool[np.ndarray, "2 start level point"]:
        return np.stack([anomaly < self.thresholds[0], anomaly > self.thresholds[1]]) & self.counts

    def true_terms(self) -> Terms:
        for side, happened in zip(_SIDES, self.happened, strict=True):
            yield from ((("", f"events_{side}"), happened), (("", f"calm_{side}"), self.counts & ~happened))

    def terms(self, system: str, anomaly: Values, square_error: Values) -> Terms:
        for side, happened, forecast in zip(_SIDES, self.happened, self._beyond(anomaly), strict=True):
            yield (system, f"tail_square_{side}"), square_error * happened
            yield (system, f"hits_{side}"), forecast & happened
            yield (system, f"false_alarms_{side}"), forecast & ~happened


def event_metrics(system: str, sums: Sums) -> Metrics:
    squares, events = (
        [sums[who, f"{term}_{side}"] for side in _SIDES] for who, term in ((system, "tail_square"), ("", "events"))
    )
    yield (system, "rmse_tail"), np.sqrt((squares[0] + squares[1]) / (events[0] + events[1]))
    for at, side in enumerate(_SIDES):
        hit = sums[system, f"hits_{side}"] / events[at]
        false = sums[system, f"false_alarms_{side}"] / sums["", f"calm_{side}"]
        worse, better = np.log(false) + np.log1p(-hit), np.log(hit) + np.log1p(-false)
        yield (system, f"rmse_tail_{side}"), np.sqrt(squares[at] / events[at])
        yield (system, f"hit_rate_{side}"), hit
        yield (system, f"false_alarm_rate_{side}"), false
        yield (system, f"sedi_{side}"), (worse - better) / (worse + better)
