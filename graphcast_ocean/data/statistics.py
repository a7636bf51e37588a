"""Statistics of the training period, from one streaming pass."""

from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from graphcast_ocean.data.channels import Variable, with_spans
from graphcast_ocean.data.cluster import computed_in_order
from graphcast_ocean.data.cycle import Cycle, cycle_for
from graphcast_ocean.data.forcings import COMPUTED
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.split import years_of
from graphcast_ocean.data.stores import digest
from graphcast_ocean.data.sums import Sums, block_length, sum_frames
from graphcast_ocean.data.task import TaskSettings
from graphcast_ocean.data.timeline import Ticks
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import cache_folder, reading, written_whole

# A channel is constant if its spread is below this share of its mean, where float32 rounds, or simply tiny.
_CONSTANT_RELATIVE, _CONSTANT_ABSOLUTE = 1e-6, 1e-11
_INCREMENT_FLOOR = 1e-3
"""Of the channel's spread."""
_POINT_FLOOR = 0.1
"""Of the channel's own scale."""
_BLOCKS_PER_PIECE = 16
_METHOD_VERSION = 1


@dataclass(frozen=True, eq=False)
class Statistics:
    """Every scale is positive. "predicted" channels come first among all channels."""

    mean: Float[np.ndarray, "channel"]
    spread: Float[np.ndarray, "channel"]
    quietest: Float[np.ndarray, "channel"]
    loudest: Float[np.ndarray, "channel"]
    """The smallest and largest root mean square that a frame had."""
    error_scale: Float[np.ndarray, "predicted"]
    """The size of one step's change, or of an output-only variable itself. The loss divides by it."""
    local_spread: Float[np.ndarray, "predicted #point"]
    local_scale: Float[np.ndarray, "predicted #point"]
    """`spread` and `error_scale` as the network meets them: for each point, if `seasonal`."""
    varies: Bool[np.ndarray, "predicted #point"]
    climatology: Float[np.ndarray, "predicted term #point"]
    """The coefficients of `cycle`."""
    cycle: Cycle
    seasonal: bool
    """Whether the network works on departures from the climatology."""
    years: float
    """The length of the record behind the climatology; zero if there is none."""

    def save(self, path: Path) -> None:
        with written_whole(path) as draft:
            np.savez(draft, **{field.name: getattr(self, field.name) for field in fields(self)})

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            plain: dict[str, Any] = {
                "cycle": Cycle(*stored["cycle"].tolist()),
                "seasonal": bool(stored["seasonal"]),
                "years": float(stored["years"]),
            }
            return cls(**(dict(stored) | plain))


def cached_statistics(
    record: Record,
    period: Ticks,
    task: TaskSettings,
    scheduler: str | None = None,
    folder: Path | None = None,
) -> Statistics:
    """Looks beside a prepared store, then in the user's cache. New results go to `folder`, or to that cache."""
    if record.archive.identity is None:
        return compute_statistics(record, period, task, scheduler)
    variables = [v.replace(weight=1.0, bounds=()) for v in record.channels.variables]
    settings = (task.normalisation, task.harmonics, task.statistics_samples, record.channels.step, variables)
    source = record.archive.identity(), *record.sampled_values(period)
    name = digest(_METHOD_VERSION, *source, period, record.domain.mask, settings) + ".npz"
    folder = folder or cache_folder("statistics")
    for place in (record.archive.statistics_folder or folder, folder):
        with suppress(UserError), reading(place / name):
            return Statistics.load(place / name)
    statistics = compute_statistics(record, period, task, scheduler)
    # The run folder has its own copy, so a cache that is full or read-only costs only time.
    with suppress(OSError):
        statistics.save(folder / name)
    return statistics


def compute_statistics(record: Record, period: Ticks, task: TaskSettings, scheduler: str | None = None) -> Statistics:
    channels, years = record.channels, years_of(record.clock, period)
    cycle, seasonal = cycle_for(record.clock, years, task.harmonics), task.normalisation == "seasonal"
    streamed = [v for v in channels.of("state", "output", "forcing") if v.name not in COMPUTED]
    pieces = {v.name: _pieces(record, v, period, task.statistics_samples, cycle, seasonal) for v in streamed}
    results = computed_in_order([piece for own in pieces.values() for piece in own], "Statistics", scheduler)
    parts, first_static = [], channels.span(channels.of("static")).start
    for variable, span in with_spans(channels.variables):
        weights = record.domain.mask[span] * record.domain.points.area
        weights /= weights.sum(axis=1, keepdims=True).clip(1e-300)
        if variable.name in pieces:
            sums = next(results)
            for more in islice(results, len(pieces[variable.name]) - 1):
                sums.add(more)
            parts.append(_summarise(sums, variable, weights, seasonal))
        elif variable.role == "static":
            values = np.nan_to_num(record.domain.static[span.start - first_static : span.stop - first_static])
            parts.append(_moments(values.astype(float), np.zeros(values.shape), weights)[0])
        else:
            mean, spread = np.array(COMPUTED[variable.name])[:, None]
            parts.append({"mean": mean, "spread": spread})
    list(results)
    return _joined(parts, cycle=cycle, seasonal=seasonal, years=years)


def _pieces(
    record: Record, variable: Variable, period: Ticks, samples: int | None, cycle: Cycle, seasonal: bool
) -> list[partial[Sums]]:
    ticks = period = period[record.has([variable], period)]
    if samples and samples < len(period):
        # At random, because an even stride can fall on the same hour or season every time.
        ticks = np.sort(np.random.default_rng(0).choice(period, samples, replace=False))
    cycle = Cycle() if variable.role == "forcing" else cycle
    count = -(-len(ticks) // (_BLOCKS_PER_PIECE * block_length(record, variable)))
    seasonal = seasonal and variable.role == "state"
    return [
        partial(sum_frames, record, variable, part, period, cycle, seasonal) for part in np.array_split(ticks, count)
    ]


def _moments(
    means: Float[np.ndarray, "channel point"],
    variances: Float[np.ndarray, "channel point"],
    weights: Float[np.ndarray, "channel point"],
) -> tuple[dict[str, np.ndarray], Bool[np.ndarray, "channel"]]:
    """The mean and spread over points and times, and which channels are constant."""
    mean = (weights * means).sum(axis=1)
    spread = np.sqrt((weights * (variances + (means - mean[:, None]) ** 2)).sum(axis=1))
    constant = spread <= np.maximum(_CONSTANT_RELATIVE * np.abs(mean), _CONSTANT_ABSOLUTE)
    return {"mean": mean, "spread": np.where(constant, np.maximum(np.abs(mean), 1), spread)}, constant


def _summarise(
    sums: Sums, variable: Variable, weights: Float[np.ndarray, "channel point"], seasonal: bool
) -> dict[str, np.ndarray]:
    drift = sums.values.products[:, 0] / sums.values.count
    part, constant = _moments(sums.origin + drift, (sums.values.mean_square() - drift**2).clip(0), weights)
    part |= {
        "quietest": np.where(constant, 0, sums.quietest),
        "loudest": np.where(constant, np.inf, sums.loudest),
    }
    if variable.role == "forcing":
        return part

    def pooled(mean_square: Float[np.ndarray, "channel point"]) -> Float[np.ndarray, "channel"]:
        scale = np.sqrt((weights * mean_square).sum(axis=1))
        return np.where(varies.any(axis=1), np.maximum(scale, _INCREMENT_FLOOR * part["spread"]), part["spread"])

    def local(mean_square: Float[np.ndarray, "channel point"]) -> Float[np.ndarray, "channel point"]:
        return np.maximum(np.sqrt(mean_square), _POINT_FLOOR * pooled(mean_square)[:, None])

    fit, is_state = sums.values.fit(), variable.role == "state"
    varies = ((sums.values.squares + sums.increments.squares > 0) | (not is_state)) & ~constant[:, None]
    if seasonal:
        anomaly = sums.values.mean_square(fit)
        change = sums.increments.mean_square(fit) if is_state else anomaly
        part |= {"error_scale": pooled(change), "local_spread": local(anomaly), "local_scale": local(change)}
    else:
        scale = pooled(sums.increments.mean_square()) if is_state else part["spread"]
        part |= {"error_scale": scale, "local_spread": part["spread"][:, None], "local_scale": scale[:, None]}
    fit[:, 0] += sums.origin
    return part | {"varies": varies, "climatology": fit.astype(np.float32)}


def _joined(parts: list[dict[str, np.ndarray]], **plain: Any) -> Statistics:
    # Computed and static channels are never checked for size.
    parts = [{"quietest": part["mean"] * 0, "loudest": part["spread"] * np.inf} | part for part in parts]
    arrays: dict[str, Any] = {key: np.concatenate([part[key] for part in parts if key in part]) for key in parts[0]}
    return Statistics(
        **{key: a if a.dtype == bool else a.astype(np.float32, copy=False) for key, a in arrays.items()},
        **plain,
    )
