"""Losses of one sample at one step. Each returns a value for every cell, or their weighted sum."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from graphcast_ocean.networks.raster import Raster
from graphcast_ocean.plugins import Code
from graphcast_ocean.training.settings import Extremes

Cells = Float[Array, "channel point"]
_HUBER_THRESHOLD, _L1_SHARE, _EXLOSS_FACTOR = 1.0, 0.05, 100 / 81


@dataclass(frozen=True)
class Comparison:
    """What a loss is given. Values are in the data's units, and zero where `mask` is false."""

    members: Float[Array, "member channel point"]
    """One, unless the network has noise."""
    target: Cells
    mask: Bool[Array, "channel point"]
    weights: Cells
    """By area, level and variable; zero where `mask` is false."""
    names: tuple[str, ...]
    """Of the channels: "zos", or with a level "thetao@0.494"."""
    scales: Float[Array, "channel 1"]
    """The typical size of each channel's error."""
    climatology: Float[Array, "channel #point"]
    """The seasonal cycle at the target's time if the normalisation is seasonal, and else each channel's mean."""
    extremes: Extremes
    raster: Raster | None

    @property
    def prediction(self) -> Cells:
        """The mean of the members."""
        return self.members.mean(axis=0)

    @property
    def error(self) -> Cells:
        """Prediction less target, in units of `scales`."""
        return (self.prediction - self.target) / self.scales

    def to_grid(self, values: Float[Array, "*n point"]) -> Float[Array, "*n lat lon"]:
        """Differentiable, with zeros on land. The axes are `raster.lat` and `raster.lon`."""
        assert self.raster is not None
        return self.raster.to_grid(values, axis=-1)

    def tails(self) -> tuple[Bool[Array, "channel point"], Bool[Array, "channel point"]]:
        """The lowest and the highest wet points of each target field. A tie, as of dry days, is no extreme."""
        values = self.target - self.climatology if self.extremes.by == "anomaly" else self.target
        ordered, count = jnp.sort(jnp.where(self.mask, values, jnp.inf)), self.mask.sum(axis=-1, keepdims=True)
        rank = jnp.round(self.extremes.fraction * count).astype(int)
        low, high = (jnp.take_along_axis(ordered, at, axis=-1, mode="clip") for at in (rank, count - 1 - rank))
        return self.mask & (values < low), self.mask & (values > high)


def mse(comparison: Comparison) -> Cells:
    return comparison.error**2


def l1(comparison: Comparison) -> Cells:
    return jnp.abs(comparison.error)


def huber(comparison: Comparison) -> Cells:
    size = l1(comparison)
    return jnp.where(size <= _HUBER_THRESHOLD, size**2 / 2, _HUBER_THRESHOLD * (size - _HUBER_THRESHOLD / 2))


def l1_l2(comparison: Comparison) -> Cells:
    return _L1_SHARE * l1(comparison) + (1 - _L1_SHARE) * mse(comparison)


def exloss(comparison: Comparison) -> Cells:
    (low, high), error = comparison.tails(), comparison.error
    return jnp.where((high & (error < 0)) | (low & (error > 0)), _EXLOSS_FACTOR, 1) * error**2


def tail_mse(comparison: Comparison) -> Cells:
    """On the scale of `mse`, where errors are alike everywhere."""
    low, high = comparison.tails()
    return jnp.where(low | high, mse(comparison), 0) / (2 * comparison.extremes.fraction)


def crps(comparison: Comparison) -> Cells:
    """The fair score, whose expectation is that of an ensemble without end."""
    errors = (comparison.members - comparison.target) / comparison.scales
    pairs = [jnp.abs(errors[first] - errors[second]) for first in range(len(errors)) for second in range(first)]
    return jnp.abs(errors).mean(axis=0) - sum(pairs) / (2 * len(pairs) or 1)


BUILT_IN: dict[str, Code] = {loss.__name__: loss for loss in (mse, l1, huber, l1_l2, exloss, crps)} | {"dwmse": mse}
