"""Forecasts from many starts, a step at a time, so that memory does not grow with their length."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from graphcast_ocean.console import tracked
from graphcast_ocean.data.samples import Drivers, Sampler, Starts, Window
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.forecaster import Forecaster
from graphcast_ocean.networks.architecture import Architecture, Weights


class Frames(NamedTuple):
    """One lead of some consecutive starts."""

    starts: slice
    lead: int
    values: Float[np.ndarray, "batch predicted point"]


@partial(jax.jit, static_argnums=0)
def prepare(architecture: Architecture, weights: Weights, forecaster: Forecaster) -> Any:
    return architecture.network(weights).prepare(forecaster.geometry)


@partial(jax.jit, static_argnums=0)
def advance(
    architecture: Architecture,
    weights: Weights,
    forecaster: Forecaster,
    context: Any,
    window: Window,
    drivers: Drivers,
) -> tuple[Window, Float[Array, "batch predicted point"]]:
    return forecaster.step(architecture.network(weights), context, forecaster.cleaned(window), drivers)


@dataclass(frozen=True, eq=False)
class Rollout:
    architecture: Architecture
    weights: Weights
    forecaster: Forecaster
    sampler: Sampler
    starts: Starts
    steps: int
    batch: int

    def __iter__(self) -> Iterator[Frames]:
        return tracked(self._frames(), -(-len(self.starts) // self.batch) * self.steps, "Forecast")

    def _frames(self) -> Iterator[Frames]:
        model, clock = (self.architecture, self.weights, self.forecaster), self.sampler.record.clock
        context = prepare(*model)
        for first in range(0, len(self.starts), self.batch):
            own = slice(first, min(first + self.batch, len(self.starts)))
            # The last batch is filled up, because another shape would be compiled again.
            starts = np.resize(self.starts[own], self.batch)
            window, drivers = self.sampler.window(starts), self.sampler.drivers(starts + clock.stride)
            for lead in range(1, self.steps + 1):
                window, prediction = advance(*model, context, window, drivers)
                if lead < self.steps:
                    drivers = self.sampler.drivers(starts + (lead + 1) * clock.stride)
                values = np.asarray(prediction)[: own.stop - own.start]
                if not np.isfinite(values).all():
                    raise UserError(f"The forecast is no longer finite at step {lead}. Ask for fewer steps.")
                yield Frames(own, lead, values)
