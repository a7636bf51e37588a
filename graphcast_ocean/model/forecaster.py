"""The one step that training, forecasting and evaluation share: normalise, run the network, add and bound."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from graphcast_ocean.data.channels import Channels, Label, labels_of, size_of
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.samples import Drivers, Window
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.noise import NoiseKind, lattice_positions, random_field
from graphcast_ocean.networks.blocks import Noise
from graphcast_ocean.networks.interface import Geometry, Network
from graphcast_ocean.parallel.layout import BY_PART, BY_SAMPLE, WHOLE, Layout, by_point

WINDOW_SPECS = Window(by_point(4, samples=True), by_point(4, samples=True), BY_SAMPLE)


def driver_specs(times: int) -> Drivers:
    """For drivers with so many axes of time."""
    specs: Any = by_point(3 + times, samples=True), BY_SAMPLE, BY_SAMPLE
    return Drivers(*specs)


def input_labels(channels: Channels, seasonal: bool) -> list[tuple[str, int, Label]]:
    """Of each channel that the network reads, in order: its meaning, how many steps ago, and its variable."""
    state, forcing, static = (labels_of(channels.of(role)) for role in ("state", "forcing", "static"))
    past = labels_of(variable for variable in channels.variables if variable.with_history)
    ages, reads_frames = range(channels.history - 1, -1, -1), channels.inputs == "frames"
    groups = [("anomaly", ages if reads_frames else [0], state), ("change", [] if reads_frames else ages[1:], state)]
    groups += [("absolute", [0], state), ("scale", [0], state)] * seasonal
    groups += [("forcing", ages, past), ("forcing", [-1], forcing), ("static", [0], static)]
    groups += [("wet", [0], [("", 0.0, 0)])] * (not reads_frames)
    return [(meaning, age, label) for meaning, own_ages, labels in groups for age in own_ages for label in labels]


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
    mean_spread: Float[Array, "predicted 1"]
    mean_scale: Float[Array, "predicted 1"]
    varies: Bool[Array, "predicted #point"]
    bounds: Float[Array, "2 predicted 1"]
    static: Float[Array, "static point"]
    lattice_positions: Float[Array, "3 point"]
    past_channels: Int[Array, "forcing_with_history"]
    """Their positions among the forcing channels."""
    on_rim: Bool[Array, "point"] | None
    rim_index: Int[Array, "point"] | None
    """Where the parent's value for each point of the rim is."""
    layout: Layout = field(metadata={"static": True})
    reads_frames: bool = field(default=False, metadata={"static": True})
    seasonal: bool = field(default=False, metadata={"static": True})
    is_direct: bool = field(default=False, metadata={"static": True})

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
            *(statistics.local_spread, statistics.local_scale),
            *(local.mean(axis=1, keepdims=True) for local in (statistics.local_spread, statistics.local_scale)),
            statistics.varies,
            np.array(limits, np.float32).T[..., None],
            *(domain.static, lattice_positions(domain.points)),
            np.flatnonzero([v.with_history for v in forcing for _ in range(v.size)]),
            *((rim_index >= 0, rim_index.clip(0)) if domain.rim.size else (None, None)),
            *(layout, channels.inputs == "frames", statistics.seasonal, channels.prediction == "direct"),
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

    def perturbed(
        self, window: Window, kind: NoiseKind, keys: Array, scale: Float[Array, "predicted #point"]
    ) -> Window:
        """Every frame gets the same field, as with an error that has lasted, so the last changes stay as they were."""
        state = window.state.shape[-2]
        fields = jax.vmap(lambda key: random_field(kind, key, state, self.lattice_positions))(keys)
        moved = window.state + (fields * jnp.where(self.varies, scale, 0)[:state])[:, None]
        return self.cleaned(window._replace(state=jnp.clip(moved, *self.bounds[:, :state])))

    def centres(self, basis: Float[Array, "*n term"]) -> Float[Array, "*n predicted #point"]:
        # Term by term, because an accelerator would round a matrix product to fewer bits than the state has.
        first, *others = (basis[..., term, None, None] * self.centre[:, term] for term in range(basis.shape[-1]))
        return sum(others, first)

    def outputs(
        self, network: Network, context: Any, window: Window, drivers: Drivers, noise: Noise
    ) -> Float[Array, "batch predicted point"]:
        anomalies = window.state - self.centres(window.basis)[:, :, : window.state.shape[-2]]
        inputs = self._inputs(window, drivers, anomalies).swapaxes(1, 2)
        outputs = network(inputs, context) if noise is None else network(inputs, context, noise)
        if outputs.shape != (expected := (*inputs.shape[:2], len(self.centre))):
            raise UserError(f"The network returns {outputs.shape}, not [batch, point, outputs] = {expected}.")
        return outputs.swapaxes(1, 2)

    def step(
        self, network: Network, context: Any, window: Window, drivers: Drivers, noise: Noise = None
    ) -> tuple[Window, Float[Array, "batch predicted point"]]:
        """From a cleaned window and the drivers of the next time: the window moved on, and the prediction."""
        state, last = window.state.shape[-2], window.state[:, -1]
        outputs, centre = self.outputs(network, context, window, drivers, noise), self.centres(drivers.basis)
        first_guess, scale = jnp.broadcast_to(centre, outputs.shape), self.local_spread
        persisted = last + (centre - self.centres(window.basis[:, -1]))[:, :state]
        if self.is_direct:
            persisted = jnp.where(self.varies[:state], centre[:, :state], persisted)
        else:
            scale = self.local_scale
        first_guess = jnp.concatenate([persisted, first_guess[:, state:]], axis=1)
        prediction = _bounded(first_guess + outputs * jnp.where(self.varies, scale, 0), *self.bounds)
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
