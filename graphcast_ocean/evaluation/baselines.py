"""Persistence, climatology, and the two mixtures of them that a forecast has to beat."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from graphcast_ocean.console import tracked
from graphcast_ocean.data.channels import Variable, with_spans
from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.split import Period, ticks_in
from graphcast_ocean.data.statistics import cached_statistics
from graphcast_ocean.data.stores import digest
from graphcast_ocean.data.task import TaskSettings
from graphcast_ocean.data.timeline import Ticks
from graphcast_ocean.files import cache_folder, written_whole

PERSISTENCE, CLIMATOLOGY = "persistence", "climatology"
ANOMALY_PERSISTENCE, DAMPED = "anomaly_persistence", "damped_anomaly_persistence"
BASELINES = (PERSISTENCE, CLIMATOLOGY, ANOMALY_PERSISTENCE, DAMPED)

Frames = Float[np.ndarray, "time channel point"]
_FEWEST_FRAMES, _MOST_FRAMES = 10, 4000
# A fit reads about this much, but the regression never fewer pairs than keep its noise near 1% of the squared error.
_FIT_BYTES, _FEWEST_PAIRS = 2 << 30, 100
_MOST_LAGS, BLOCK_BYTES, _METHOD_VERSION = 16, 64 << 20, 1


class Climatology(NamedTuple):
    cycle: Cycle
    coefficients: Float[np.ndarray, "channel term point"]
    years: float

    def at(self, record: Record, variable: Variable, ticks: Int[np.ndarray, "time"]) -> Frames:
        basis = self.cycle.basis(record.clock, ticks).astype(np.float32)
        return (basis @ self.coefficients[record.channels.span([variable])]).swapaxes(0, 1)


class Damping(NamedTuple):
    """How much of an anomaly is left after each lag, by regression at every point."""

    lags: Int[np.ndarray, "lag"]
    slopes: Float[np.ndarray, "lag channel point"]

    def at(self, lead: int, span: slice) -> Float[np.ndarray, "channel point"]:
        below, share = divmod(float(np.interp(lead, self.lags, np.arange(len(self.lags)))), 1)
        slope = self.slopes[int(below), span].astype(np.float32)
        return slope + share * (self.slopes[int(below) + 1, span] - slope) if share else slope


class Baselines:
    """Fitted to the training period if the data has it, else to what comes before the first start."""

    def __init__(
        self, record: Record, starts: Starts, leads: Sequence[int], trained: Period | None, known: Climatology | None
    ) -> None:
        self.record, past = record, _past(record, starts, trained)
        self.past = past
        self.climatology = known or (_fit_climatology(record, past) if len(past) else None)
        # Persistence needs the truth at every start, or it would be scored on other cases than the forecasts.
        self.persists = bool(record.has(record.channels.variables, starts).all())
        self.damping = self.climatology and self.persists and _cached_damping(record, self.climatology, past, leads)
        present = (self.persists, self.climatology, self.persists and self.climatology, self.damping)
        self.names = [name for name, there in zip(BASELINES, present, strict=True) if there]

    def initial(self, variable: Variable, starts: Starts) -> tuple[Frames | None, Frames | None]:
        """The state at each start, and its departure from the climatology."""
        if not self.persists:
            return None, None
        state = self.record.read([variable], starts)
        return state, None if self.climatology is None else state - self.climatology.at(self.record, variable, starts)

    def forecasts(
        self, variable: Variable, state: Frames | None, anomaly: Frames | None, ticks: Ticks, lead: int
    ) -> dict[str, Frames]:
        made = {} if state is None else {PERSISTENCE: state}
        if self.climatology:
            made[CLIMATOLOGY] = normal = self.climatology.at(self.record, variable, ticks)
            if anomaly is not None:
                made[ANOMALY_PERSISTENCE] = normal + anomaly
                if self.damping:
                    made[DAMPED] = normal + self.damping.at(lead, self.record.channels.span([variable])) * anomaly
        return {name: variable.physical(channels) for name, channels in made.items()}


def _past(record: Record, starts: Starts, trained: Period | None) -> Ticks:
    before = record.clock.ticks[record.clock.ticks < starts.min()]
    for ticks in (ticks_in(record.clock, trained) if trained else before, before):
        if len(ticks := ticks[record.has(record.channels.variables, ticks)]) >= _FEWEST_FRAMES:
            return ticks
    return before[:0]


def _fit_climatology(record: Record, past: Ticks) -> Climatology:
    statistics = cached_statistics(record, past, TaskSettings(normalisation="level", statistics_samples=_MOST_FRAMES))
    return Climatology(statistics.cycle, statistics.climatology, statistics.years)


def _cached_damping(record: Record, climatology: Climatology, past: Ticks, leads: Sequence[int]) -> Damping | None:
    lags = np.array(leads)
    if len(lags) > _MOST_LAGS:
        lags = np.unique(np.geomspace(lags[0], lags[-1], _MOST_LAGS).round().astype(int))
    later = record.clock.stride * np.array([0, *lags])
    origins = past[np.isin(past[:, None] + later, past).all(axis=1)]
    if len(origins) < _FEWEST_FRAMES:
        return None
    origins = affordable(origins, len(later) * record.frame_bytes(record.channels.variables), _FEWEST_PAIRS)
    return Damping(lags, cached_fit("damping", _slopes, record, climatology, origins[:, None] + later))


def affordable(ticks: Ticks, bytes_each: int, fewest: int) -> Ticks:
    """All of them, or a fixed draw of as many as a fit may read."""
    most = max(fewest, _FIT_BYTES // bytes_each)
    return np.sort(np.random.default_rng(0).choice(ticks, most, replace=False)) if most < len(ticks) else ticks


def cached_fit(
    purpose: str, fit: Callable[..., np.ndarray], record: Record, climatology: Climatology, *arguments: object
) -> np.ndarray:
    """`fit(record, climatology, *arguments)`, kept on disk if it can be told when the data has changed."""
    if record.archive.identity is None:
        return fit(record, climatology, *arguments)
    described = (record.archive.identity(), record.channels, *arguments, record.domain.mask, climatology.coefficients)
    path = cache_folder(purpose) / f"{digest(_METHOD_VERSION, *described)}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path, mmap_mode="r")
    fitted = fit(record, climatology, *arguments)
    # A cache that is full or read-only costs only time.
    with suppress(OSError), written_whole(path) as draft:
        np.save(draft, fitted)
    return fitted


def _slopes(
    record: Record, climatology: Climatology, pairs: Int[np.ndarray, "origin 1+lag"]
) -> Float[np.ndarray, "lag channel point"]:
    """In half precision, which is far finer than the regression's own noise."""
    slopes = np.zeros((pairs.shape[1] - 1, *record.domain.mask.shape), np.float16)
    variables = with_spans(record.channels.variables)
    for variable, span in tracked(variables, len(variables), "Baselines"):
        wet = record.domain.mask[span]
        products = np.zeros((pairs.shape[1], *wet.shape), np.float32)
        size = max(1, BLOCK_BYTES // record.frame_bytes([variable]) - pairs.shape[1])
        # Origins far apart share no frames, so fewer of them fit in a block.
        size = max(1, size * len(pairs) // len(np.unique(pairs)))
        for block in np.array_split(pairs, -(-len(pairs) // size)):
            ticks, places = np.unique(block, return_inverse=True)
            anomalies = np.where(wet, record.read([variable], ticks) - climatology.at(record, variable, ticks), 0)
            first = anomalies[places[:, 0]]
            for lag, frames in enumerate(places.T):
                products[lag] += np.einsum("tcp,tcp->cp", first, anomalies[frames])
        slopes[:, span] = (products[1:] / np.where(products[0] > 0, products[0], np.inf)).clip(-1, 1)
    return slopes
