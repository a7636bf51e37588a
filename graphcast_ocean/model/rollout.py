"""Forecasts from many starts, a step at a time, so that memory does not grow with their length."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from graphcast_ocean.console import tracked
from graphcast_ocean.data.samples import Drivers, Sampler, Starts, Window
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.ensemble import Ensemble
from graphcast_ocean.model.forecaster import WINDOW_SPECS, Forecaster, driver_specs
from graphcast_ocean.model.noise import NoiseKind, Seeds, keys_of
from graphcast_ocean.networks.architecture import Architecture, Weights
from graphcast_ocean.networks.blocks import Noise
from graphcast_ocean.parallel.layout import BY_PART, BY_SAMPLE, WHOLE, by_point


class Frames(NamedTuple):
    """One lead of some consecutive starts, or of some consecutive members of one start."""

    starts: slice
    lead: int
    values: Float[np.ndarray, "batch predicted point"]
    members: slice | None = None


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
    noise: Noise = None,
) -> tuple[Window, Float[Array, "batch predicted point"]]:
    def on_device(weights: Weights, forecaster: Forecaster, context: Any, window: Window, *given: Any) -> Any:
        return forecaster.step(architecture.network(weights), context, forecaster.cleaned(window), *given)

    in_specs = WHOLE, forecaster.specs(), BY_PART, WINDOW_SPECS, driver_specs(0), BY_SAMPLE
    step = forecaster.layout.on_each_device(on_device, in_specs, (WINDOW_SPECS, by_point(3, samples=True)))
    return step(weights, forecaster, context, window, drivers, noise)


@partial(jax.jit, static_argnums=0, donate_argnums=2)
def perturb(kind: NoiseKind, forecaster: Forecaster, window: Window, seeds: Seeds, size: float) -> Window:
    def on_device(forecaster: Forecaster, window: Window, seeds: Seeds, size: Array) -> Window:
        return forecaster.perturbed(window, kind, keys_of(seeds), size * forecaster.local_scale)

    in_specs = forecaster.specs(), WINDOW_SPECS, BY_SAMPLE, WHOLE
    return forecaster.layout.on_each_device(on_device, in_specs, WINDOW_SPECS)(forecaster, window, seeds, size)


@dataclass(frozen=True, eq=False)
class Engine:
    """A model on its devices, for `batch` starts at a time."""

    architecture: Architecture
    weights: Weights
    forecaster: Forecaster
    points: int
    batch: int
    noise: int = 0
    """The size of the network's random vector."""

    @cached_property
    def _context(self) -> Any:
        return prepare(self.architecture, self.weights, self.forecaster)

    def begin(self, window: Window) -> Window:
        return self.forecaster.layout.place(self._filled(window), WINDOW_SPECS)

    def perturbed(self, window: Window, kind: NoiseKind, seeds: np.ndarray, size: float) -> Window:
        return perturb(
            kind, self.forecaster, window, self.forecaster.layout.place(self._filled(seeds), BY_SAMPLE), size
        )

    def step(self, window: Window, drivers: Drivers, noise: np.ndarray | None = None) -> tuple[Window, Array]:
        """Uses up `window`. Returns at once, so that the next drivers can be read before `fetch` waits."""
        noise = np.zeros((1, self.noise), np.float32) if noise is None else noise
        given = self._filled((drivers, noise if self.noise else None))
        given = self.forecaster.layout.place(given, (driver_specs(0), BY_SAMPLE))
        return advance(self.architecture, self.weights, self.forecaster, self._context, window, *given)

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
    """The starts, or members of starts, taken at a time: at most the engine's."""
    ensemble: Ensemble | None = None

    @property
    def _count(self) -> int:
        return len(self.starts) * (self.ensemble.members if self.ensemble else 1)

    def __iter__(self) -> Iterator[Frames]:
        groups = np.split(np.arange(self._count), range(self.batch, self._count, self.batch))
        leads = ((group, *lead) for group in groups for lead in enumerate(self._predictions(group), 1))
        for group, lead, values in tracked(leads, len(groups) * self.steps, "Forecast"):
            if not np.isfinite(values).all():
                raise UserError(f"The forecast is no longer finite at step {lead}. Ask for fewer steps.")
            if not self.ensemble:
                yield Frames(_span(group), lead, values)
                continue
            starts, members = np.divmod(group, self.ensemble.members)
            for own in (starts == start for start in np.unique(starts)):
                yield Frames(_span(starts[own]), lead, values[own], _span(members[own]))

    def _predictions(self, group: Int[np.ndarray, "batch"]) -> Iterator[Float[np.ndarray, "batch predicted point"]]:
        engine, ensemble, stride = self.engine, self.ensemble, self.sampler.record.clock.stride
        positions, members = np.divmod(group, ensemble.members if ensemble else 1)
        distinct, starts = self.starts[_span(positions)], self.starts[positions]

        def for_each(frames: Any) -> Any:
            """Members share what is read for their start."""
            return jax.tree.map(lambda array: array[positions - positions[0]], frames) if ensemble else frames

        window = engine.begin(for_each(self.sampler.window(distinct)))
        if ensemble and (kind := ensemble.perturbation):
            window = engine.perturbed(window, kind, ensemble.seeds(starts, members), ensemble.perturbation_scale)
        drivers = self.sampler.drivers(distinct + stride)
        for lead in range(1, self.steps + 1):
            noise = ensemble.noise(starts, members, lead, engine.noise) if ensemble else None
            window, prediction = engine.step(window, for_each(drivers), noise)
            if lead < self.steps:
                drivers = self.sampler.drivers(distinct + (lead + 1) * stride)
            yield engine.fetch(prediction)[: len(group)]


def _span(consecutive: Int[np.ndarray, "n"]) -> slice:
    return slice(int(consecutive[0]), int(consecutive[-1]) + 1)
