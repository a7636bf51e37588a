"""Scores as weighted sums that add over starts, with roots and ratios taken last."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.evaluation.baselines import CLIMATOLOGY, PERSISTENCE
from graphcast_ocean.evaluation.bootstrap import difference_interval
from graphcast_ocean.evaluation.contender import LARGEST_VALUE
from graphcast_ocean.evaluation.ensembles import ensemble_metrics, ensemble_terms
from graphcast_ocean.evaluation.extremes import Events, Thresholds, event_metrics, quantile_metrics, quantile_sums
from graphcast_ocean.evaluation.terms import Counted, Metrics, Terms, Values, difference

COLUMNS = ["system", "variable", "level", "region", "lead", "metric", "value"]
Members = Mapping[str, Sequence[Values]]
"""Of the forecasters that are ensembles."""

# Consecutive starts share a bin beyond this many, so that what the bootstrap needs does not grow with their number.
_MOST_BINS = 64
# Values in a piece: few enough to stay in the processor's cache, and for float32 to add them up accurately.
_PIECE = 1 << 15
_ERROR_TERMS = ("square", "error", "absolute", "product", "predicted")


def listed_level(level: float) -> float:
    """As the tables give it, without the trailing digits of a float32."""
    return float(f"{level:.6g}")


class ScoreSums:
    """Of one variable. Every system is scored on the same cells: those where the truth and all of them have a value."""

    def __init__(
        self,
        variable: Variable,
        forecasters: Mapping[str, int],
        leads: Sequence[int],
        start_count: int,
        wet: Bool[np.ndarray, "level point"],
        regions: Sequence[str],
        area: Float[np.ndarray, "point region"],
        quantiles: bool,
        thresholds: Thresholds | None,
    ) -> None:
        """`forecasters` gives the number of members of each."""
        self.quantiles, self.thresholds = quantiles, thresholds
        self.variable, self.forecasters, self.leads, self.start_count = variable, forecasters, list(leads), start_count
        self.wet, self.regions, self.area = wet, list(regions), area
        self._bins = min(start_count, _MOST_BINS)
        self._verified = np.zeros(len(leads), int)
        self._sums: dict[tuple[str, str], Float[np.ndarray, "lead bin level region"]] = {}
        """By system and term. What all systems share is under ""."""

    def add(
        self,
        lead: int,
        starts: Int[np.ndarray, "start"],
        systems: Mapping[str, Values],
        members: Members,
        truth: Values,
    ) -> None:
        """`starts` count from the first. `systems` holds the forecasters and the baselines."""
        known = self.wet & np.isfinite(truth)
        counts = np.all([known, *(_present(systems[name]) for name in self.forecasters)], axis=0)
        sums = self._by_start(
            lambda piece: self._cell_terms(systems, members, truth, known, counts, piece), truth.shape
        )
        if self.quantiles:
            forecasts = {name: systems[name] for name in self.forecasters}
            sums.update(quantile_sums("rqe", forecasts, truth, counts, self.area))
            if (normal := systems.get(CLIMATOLOGY)) is not None:
                anomalies = {name: values - normal for name, values in forecasts.items()}
                sums.update(quantile_sums("rqe_anomaly", anomalies, truth - normal, counts, self.area))
        self._verified[self.leads.index(lead)] += len(starts)
        weight = sums["", "weight"]
        sums["", "starts"] = (weight > 0).astype(float)
        for system in systems:
            sums[system, "root"] = np.sqrt(sums[system, "square"] / np.where(weight > 0, weight, 1))
        self._keep(lead, starts, sums)

    def add_drift(
        self, lead: int, starts: Int[np.ndarray, "start"], systems: Mapping[str, Values], initial: Values
    ) -> None:
        """Needs no truth but the start's, so it goes on where a long rollout outruns the data."""

        def terms(piece: slice) -> Terms:
            for name, values in systems.items():
                change = values[..., piece] - initial[..., piece]
                counts = self.wet[:, piece] & _present(change)
                yield from (((name, "change"), np.where(counts, change, 0)), ((name, "changed"), counts))

        self._keep(lead, starts, self._by_start(terms, initial.shape))

    def _cell_terms(
        self,
        systems: Mapping[str, Values],
        members: Members,
        truth: Values,
        known: Counted,
        counts: Counted,
        piece: slice,
    ) -> Terms:
        truth, known, counts = truth[..., piece], known[..., piece], counts[..., piece]
        yield from ((("", "known"), known), (("", "weight"), counts))
        for name in self.forecasters:
            yield (name, "missing"), known & ~_present(systems[name][..., piece])

        def departure(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
            return np.where(counts, difference(self.variable, values, reference), 0)

        normal, events = systems[CLIMATOLOGY][..., piece] if CLIMATOLOGY in systems else None, None
        if normal is not None:
            observed = departure(truth, normal)
            yield ("", "observed"), observed * observed
            if self.thresholds is not None:
                yield from (events := Events(observed, self.thresholds[..., piece], counts)).true_terms()
        for name, values in systems.items():
            error = departure(values[..., piece], truth)
            terms = [error * error, error, np.abs(error)]
            if normal is not None:
                predicted = departure(values[..., piece], normal)
                # Climatology has no anomaly, and so no correlation.
                terms += [predicted * observed, predicted * predicted] if name != CLIMATOLOGY else []
                yield from events.terms(name, predicted, terms[0]) if events else ()
            yield from (((name, term), cells) for term, cells in zip(_ERROR_TERMS, terms, strict=False))
        for name, own in members.items():
            yield from ensemble_terms(name, departure(np.stack([one[..., piece] for one in own]), truth), counts)

    def _by_start(
        self, terms: Callable[[slice], Terms], shape: tuple[int, ...]
    ) -> dict[tuple[str, str], Float[np.ndarray, "start level region"]]:
        rows, sums = shape[0] * shape[1], dict[tuple[str, str], np.ndarray]()
        width = max(256, _PIECE // rows)
        for piece in (slice(first, first + width) for first in range(0, shape[2], width)):
            for key, cells in terms(piece):
                total = sums.setdefault(key, np.zeros((rows, len(self.regions))))
                total += cells.reshape(rows, -1).astype(np.float32, copy=False) @ self.area[piece]
        return {key: total.reshape(*shape[:2], -1) for key, total in sums.items()}

    def _keep(self, lead: int, starts: Int[np.ndarray, "start"], sums: Mapping[tuple[str, str], np.ndarray]) -> None:
        for key, by_start in sums.items():
            bins = self._bins if key[1] in ("square", "weight") else 1
            if key not in self._sums:
                self._sums[key] = np.zeros((len(self.leads), bins, *by_start.shape[1:]))
            np.add.at(self._sums[key][self.leads.index(lead)], starts * bins // self.start_count, by_start)

    def table(self, pool_levels: bool = False) -> pd.DataFrame:
        """A score that is undefined, such as the correlation of a constant, has no row."""
        sums = {key: value.sum(axis=2, keepdims=True) if pool_levels else value for key, value in self._sums.items()}
        with np.errstate(invalid="ignore", divide="ignore"):
            metrics = dict(self._metrics(sums))
        levels = [np.nan] if pool_levels else [listed_level(level) for level in self.variable.levels or [np.nan]]
        values = np.stack(list(metrics.values())) if metrics else np.zeros((0, 0, 0, 0))
        metric, lead, level, region = np.nonzero(np.isfinite(values))
        system, name = np.array(list(metrics), object).reshape(-1, 2)[metric].T
        places = np.array(levels)[level], np.array(self.regions, object)[region], np.array(self.leads)[lead]
        columns = (system, self.variable.name, *places, name, values[metric, lead, level, region])
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))

    def _metrics(self, binned: Mapping[tuple[str, str], np.ndarray]) -> Metrics:
        sums = {key: value.sum(axis=1) for key, value in binned.items()}
        rmse = {name: np.sqrt(total / sums["", "weight"]) for (name, term), total in sums.items() if term == "square"}
        for name in rmse:
            yield (name, "rmse"), rmse[name]
            yield (name, "rmse_averaged"), sums[name, "root"] / sums["", "starts"]
            yield (name, "mae"), sums[name, "absolute"] / sums["", "weight"]
            yield (name, "bias"), sums[name, "error"] / sums["", "weight"]
            if (name, "product") in sums:
                yield (name, "acc"), sums[name, "product"] / np.sqrt(sums[name, "predicted"] * sums["", "observed"])
            if (name, "hits_high") in sums:
                yield from event_metrics(name, sums)
            if name not in self.forecasters:
                continue
            yield from quantile_metrics(name, sums)
            if self.forecasters[name] > 1:
                yield from ensemble_metrics(name, self.forecasters[name], sums)
            yield (name, "missing_fraction"), sums[name, "missing"] / sums["", "known"]
            if (name, "change") in sums:
                yield (name, "drift"), sums[name, "change"] / sums[name, "changed"]
                # The truth's own change compares only where it is known from every start.
                complete = (self._verified == self.start_count)[:, None, None]
                yield (name, "true_drift"), np.where(complete, -sums[PERSISTENCE, "error"] / sums["", "weight"], np.nan)
            for other in (other for other in rmse if other != name):
                low, high = _intervals(binned[name, "square"], binned[other, "square"], binned["", "weight"])
                yield (name, f"skill_vs_{other}"), 1 - rmse[name] / rmse[other]
                yield (name, f"rmse_difference_vs_{other}"), rmse[name] - rmse[other]
                yield (name, f"rmse_difference_low_vs_{other}"), low
                yield (name, f"rmse_difference_high_vs_{other}"), high


def _intervals(*sums: Float[np.ndarray, "lead bin level region"]) -> Float[np.ndarray, "2 lead level region"]:
    leads, _, _, regions = sums[0].shape
    # A region at a time, since each has a memory of its own and must not depend on which others are asked for.
    found = [
        [difference_interval(*(part[lead, :, :, region] for part in sums)) for region in range(regions)]
        for lead in range(leads)
    ]
    return np.array(found).transpose(2, 0, 3, 1)


def _present(values: Values) -> Counted:
    return np.abs(values) < LARGEST_VALUE
