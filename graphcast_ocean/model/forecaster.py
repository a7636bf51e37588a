"""The one step that training, forecasting and evaluation share: normalise, run the network, add and bound."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from graphcast_ocean.data.channels import Channels, size_of
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.samples import Drivers, Window
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.networks.interface import Geometry, Network
from graphcast_ocean.parallel.layout import BY_PART, BY_SAMPLE, WHOLE, Layout, by_point

WINDOW_SPECS = Window(by_point(4, samples=True), by_point(4, samples=True), BY_SAMPLE)


def driver_specs(times: int) -> Drivers:
    """For drivers with so many axes of time."""
    specs: Any = by_point(3 + times, samples=True), BY_SAMPLE, BY_SAMPLE
    return Drivers(*specs)


def input_size(channels: Channels, seasonal: bool) -> int:
    state, forcing, static = (size_of(channels.of(role)) for role in ("state", "forcing", "static"))
    past = size_of(variable for variable in channels.variables if variable.with_history)
    extras = 0 if channels.inputs == "frames" else 1 + (2 * state if seasonal else 0)
    return channels.history * (state + past) + forcing + static + extras


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Forecaster:
    """Everything but the weights. State, normalisation and increments are float32, whatever the network is."""

    geometry: Geometry
    mask: Bool[Array, "channel point"]
    mean: Float[Array, "channel 1"]
    spread: Float[Array, "channel 1"]
    centre: Float[Array, "predicted term #point"]
    """What a predicted channel is a departure from: its mean, or its seasonal cycle at each point."""
    local_spread: Float[Array, "predicted #point"]
    local_scale: Float[Array, "predicted #point"]
    mean_scale: Float[Array, "predicted 1"]
    varies: Bool[Array, "predicted #point"]
    bounds: Float[Array, "2 predicted 1"]
    static: Float[Array, "static point"]
    past_channels: Int[Array, "forcing_with_history"]
    """Their positions among the forcing channels."""
    on_rim: Bool[Array, "point"] | None
    rim_index: Int[Array, "point"] | None
    """Where the parent's value for each point of the rim is."""
    layout: Layout = field(metadata={"static": True})
    reads_frames: bool = field(default=False, metadata={"static": True})
    seasonal: bool = field(default=False, metadata={"static": True})

    @classmethod
    def create(
        cls, channels: Channels, domain: Domain, statistics: Statistics, geometry: Geometry, layout: Layout
    ) -> Self:
        """On the host, until it is `placed`."""
        predicted, forcing = channels.predicted, channels.of("forcing")
        limits = [[*v.bounds, *(-np.inf, np.inf)[len(v.bounds) :]] for v in predicted for _ in range(v.size)]
        rim_index = np.full(len(domain.points), -1)
        rim_index[domain.rim] = np.arange(len(domain.rim))
        arrays: Any = (
            *(domain.mask, statistics.mean[:, None], statistics.spread[:, None]),
            statistics.climatology if statistics.seasonal else statistics.mean[: size_of(predicted), None, None],
            *(statistics.local_spread, statistics.local_scale, statistics.local_scale.mean(axis=1, keepdims=True)),
            statistics.varies,
            np.array(limits, np.float32).T[..., None],
            domain.static,
            np.flatnonzero([v.with_history for v in forcing for _ in range(v.size)]),
            *((rim_index >= 0, rim_index.clip(0)) if domain.rim.size else (None, None)),
            *(layout, channels.inputs == "frames", statistics.seasonal),
        )
        return cls(geometry, *arrays)

    def specs(self) -> Self:
        """How each array is split over the devices."""
        split = jax.tree.map(lambda array: by_point(array.ndim) if array.shape[-1] > 1 else WHOLE, self)
        whole: Any = {"geometry": jax.tree.map(lambda _: BY_PART, self.geometry), "past_channels": WHOLE}
        return replace(split, **whole)

    def placed(self) -> Self:
        return self.layout.place(self, self.specs())

    def cleaned(self, window: Window) -> Window:
        """With zeros on land, so that what a file holds there can reach neither a result nor a gradient."""
        return window._replace(state=jnp.where(self.mask[: window.state.shape[-2]], window.state, 0))

    def step(
        self, network: Network, context: Any, window: Window, drivers: Drivers
    ) -> tuple[Window, Float[Array, "batch predicted point"]]:
        """From a cleaned window and the drivers of the next time: the window moved on, and the prediction."""
        state, last = window.state.shape[-2], window.state[:, -1]
        basis = jnp.concatenate([window.basis, drivers.basis[:, None]], axis=1)
        # Term by term, because an accelerator would round a matrix product to fewer bits than the state has.
        first, *others = (basis[:, :, term, None, None] * self.centre[:, term] for term in range(basis.shape[-1]))
        centres = sum(others, first)
        inputs = self._inputs(window, drivers, window.state - centres[:, :-1, :state])
        outputs = network(inputs.swapaxes(1, 2), context).swapaxes(1, 2)
        persisted = last + (centres[:, -1, :state] - centres[:, -2, :state])
        first_guess = jnp.concatenate(
            [persisted, jnp.broadcast_to(centres[:, -1, state:], outputs[:, state:].shape)], axis=1
        )
        prediction = _bounded(first_guess + outputs * jnp.where(self.varies, self.local_scale, 0), *self.bounds)
        if self.on_rim is not None:
            given = last if drivers.rim is None else drivers.rim.take(self.rim_index, axis=-1, mode="clip")
            inner = jnp.where(self.on_rim, given, prediction[:, :state])
            prediction = jnp.concatenate([inner, prediction[:, state:]], axis=1)
        prediction = jnp.where(self.mask[: len(self.centre)], prediction, 0)
        newest = Window(prediction[:, :state], drivers.forcing[:, self.past_channels], drivers.basis)
        return jax.tree.map(
            lambda old, new: jnp.concatenate([old[:, 1:], new[:, None]], axis=1), window, newest
        ), prediction

    def _inputs(
        self, window: Window, drivers: Drivers, anomalies: Float[Array, "batch history state point"]
    ) -> Float[Array, "batch inputs point"]:
        (batch, _, state, points), first_forcing = anomalies.shape, len(self.centre)
        wet, spread, scale = self.mask[:state], self.local_spread[:state], self.local_scale[:state]
        if self.reads_frames:
            groups = [anomalies / spread]
        else:
            # A day's change in the ocean is close to bfloat16's rounding of the state, so changes enter apart.
            groups = [anomalies[:, -1:] / spread, jnp.diff(anomalies, axis=1) / scale]
        if self.seasonal:
            # Departures alone do not tell water at the freezing point from the tropics, or a jet from a calm.
            absolute = (window.state[:, -1:] - self.mean[:state]) / self.spread[:state]
            groups += [absolute, jnp.log(scale / self.mean_scale[:state])[None, None]]
        groups = [jnp.where(wet, group, 0) for group in groups]
        first_static = first_forcing + drivers.forcing.shape[1]
        groups += [
            self._standardised(window.past_forcing, first_forcing + self.past_channels),
            self._standardised(drivers.forcing[:, None], slice(first_forcing, first_static)),
            self._standardised(self.static[None, None], slice(first_static, None)),
        ]
        if not self.reads_frames:
            # The share of wet levels tells a zero under the seabed from an average value.
            groups.append(wet.mean(axis=0, dtype=jnp.float32)[None, None, None])
        flat = [jax.lax.collapse(group, 1, 3) for group in groups]
        return jnp.concatenate([jnp.broadcast_to(group, (batch, group.shape[1], points)) for group in flat], axis=1)

    def _standardised(
        self, values: Float[Array, "*n some point"], channels: slice | Array
    ) -> Float[Array, "*n some point"]:
        return jnp.where(self.mask[channels], (values - self.mean[channels]) / self.spread[channels], 0)


def _bounded(values: Float[Array, "*n"], low: Array, high: Array) -> Float[Array, "*n"]:
    """Clipped, but with the gradient of the unclipped value, or a point out of bounds could never learn."""
    fixed = jax.lax.stop_gradient(values)
    return jnp.clip(fixed, low, high) + (values - fixed)
