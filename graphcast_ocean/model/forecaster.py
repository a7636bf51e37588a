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
    varies: Bool[Array, "predicted #point"]
    bounds: Float[Array, "2 predicted 1"]
    static: Float[Array, "static point"]
    past_channels: Int[Array, "forcing_with_history"]
    """Their positions among the forcing channels."""
    rim: Int[Array, "rim"]
    reads_frames: bool = field(default=False, metadata={"static": True})
    seasonal: bool = field(default=False, metadata={"static": True})

    @classmethod
    def create(cls, channels: Channels, domain: Domain, statistics: Statistics, geometry: Geometry) -> Self:
        predicted, forcing = channels.predicted, channels.of("forcing")
        limits = [[*v.bounds, *(-np.inf, np.inf)[len(v.bounds) :]] for v in predicted for _ in range(v.size)]
        arrays = (
            *(domain.mask, statistics.mean[:, None], statistics.spread[:, None]),
            statistics.climatology if statistics.seasonal else statistics.mean[: size_of(predicted), None, None],
            *(statistics.local_spread, statistics.local_scale, statistics.varies),
            np.array(limits, np.float32).T[..., None],
            domain.static,
            np.flatnonzero([v.with_history for v in forcing for _ in range(v.size)]),
            domain.rim,
        )
        on_device = jax.device_put((geometry, *arrays))
        return replace(cls(*on_device), reads_frames=channels.inputs == "frames", seasonal=statistics.seasonal)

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
        if self.rim.size:
            given = last[..., self.rim] if drivers.rim is None else drivers.rim
            prediction = prediction.at[:, :state, self.rim].set(given, unique_indices=True)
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
            groups += [absolute, jnp.log(scale / scale.mean(axis=1, keepdims=True))[None, None]]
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
