"""Forecasts from many starts, a step at a time, so that memory does not grow with their length."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from graphcast_ocean.console import tracked
from graphcast_ocean.data.samples import Drivers, Sampler, Starts, Window
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.forecaster import WINDOW_SPECS, Forecaster, driver_specs
from graphcast_ocean.networks.architecture import Architecture, Weights
from graphcast_ocean.parallel.layout import BY_PART, WHOLE, by_point


class Frames(NamedTuple):
    """One lead of some consecutive starts."""

    starts: slice
    lead: int
    values: Float[np.ndarray, "batch predicted point"]


@partial(jax.jit, static_argnums=0)
def prepare(architecture: Architecture, weights: Weights, forecaster: Forecaster) -> Any:
    """Forecasts keep the weights whole on every device: they have no gradient or optimiser to make room for."""

    def on_device(weights: Weights, forecaster: Forecaster) -> Any:
        return architecture.network(weights).prepare(forecaster.geometry)

    return forecaster.layout.on_each_device(on_device, (WHOLE, forecaster.specs()), BY_PART)(weights, forecaster)


@partial(jax.jit, static_argnums=0, donate_argnums=4)
def advance(
    architecture: Architecture,
    weights: Weights,
    forecaster: Forecaster,
    context: Any,
    window: Window,
    drivers: Drivers,
) -> tuple[Window, Float[Array, "batch predicted point"]]:
    def on_device(weights: Weights, forecaster: Forecaster, context: Any, window: Window, drivers: Drivers) -> Any:
        return forecaster.step(architecture.network(weights), context, forecaster.cleaned(window), drivers)

    in_specs = WHOLE, forecaster.specs(), BY_PART, WINDOW_SPECS, driver_specs(0)
    step = forecaster.layout.on_each_device(on_device, in_specs, (WINDOW_SPECS, by_point(3, samples=True)))
    return step(weights, forecaster, context, window, drivers)


@dataclass(frozen=True, eq=False)
class Engine:
    """A model on its devices, for `batch` starts at a time."""

    architecture: Architecture
    weights: Weights
    forecaster: Forecaster
    points: int
    batch: int

    @cached_property
    def _context(self) -> Any:
        return prepare(self.architecture, self.weights, self.forecaster)

    def begin(self, window: Window) -> Window:
        return self.forecaster.layout.place(self._filled(window), WINDOW_SPECS)

    def step(self, window: Window, drivers: Drivers) -> tuple[Window, Array]:
        """Uses up `window`. Returns at once, so that the next drivers can be read before `fetch` waits for the prediction."""
        drivers = self.forecaster.layout.place(self._filled(drivers), driver_specs(0))
        return advance(self.architecture, self.weights, self.forecaster, self._context, window, drivers)

    def fetch(self, prediction: Array) -> Float[np.ndarray, "batch predicted point"]:
        return np.asarray(prediction)[..., : self.points]

    def _filled(self, frames: Any) -> Any:
        """With too few starts the first come again, because another shape would be compiled again."""
        return jax.tree.map(lambda a: a if len(a) == self.batch else a[np.arange(self.batch) % len(a)], frames)


@dataclass(frozen=True, eq=False)
class Rollout:
    engine: Engine
    sampler: Sampler
    starts: Starts
    steps: int
    batch: int
    """The starts taken at a time: at most the engine's."""

    def __iter__(self) -> Iterator[Frames]:
        return tracked(self._frames(), -(-len(self.starts) // self.batch) * self.steps, "Forecast")

    def _frames(self) -> Iterator[Frames]:
        engine, clock = self.engine, self.sampler.record.clock
        for first in range(0, len(self.starts), self.batch):
            own = slice(first, min(first + self.batch, len(self.starts)))
            starts = self.starts[own]
            window, drivers = engine.begin(self.sampler.window(starts)), self.sampler.drivers(starts + clock.stride)
            for lead in range(1, self.steps + 1):
                window, prediction = engine.step(window, drivers)
                if lead < self.steps:
                    drivers = self.sampler.drivers(starts + (lead + 1) * clock.stride)
                values = engine.fetch(prediction)[: len(starts)]
                if not np.isfinite(values).all():
                    raise UserError(f"The forecast is no longer finite at step {lead}. Ask for fewer steps.")
                yield Frames(own, lead, values)
