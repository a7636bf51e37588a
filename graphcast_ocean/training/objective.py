"""The loss: squared scaled errors over wet cells, weighted by area, level and variable, along a rollout."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from graphcast_ocean.data.channels import Channels, Variable, with_spans
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.samples import Batch, Drivers, Window
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.model.forecaster import Forecaster
from graphcast_ocean.networks.interface import Network


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    forecaster: Forecaster
    scored: Bool[Array, "predicted point"]
    area: Float[Array, "point"]
    scale: Float[Array, "predicted 1"]
    channel_weights: Float[Array, "predicted"]
    """Divided by each channel's own wet area, so that a deep level counts as much as the surface."""

    @classmethod
    def create(cls, forecaster: Forecaster, channels: Channels, domain: Domain, statistics: Statistics) -> Self:
        scored, area = domain.scored_mask(channels), domain.points.area / domain.points.area.mean()
        wet_area = np.array([area[mask].sum() for mask in scored])
        weights = np.concatenate([_level_weights(v, wet_area[span] > 0) for v, span in with_spans(channels.predicted)])
        weights /= np.where(wet_area > 0, wet_area, 1)
        arrays = scored, area.astype(np.float32), statistics.error_scale[:, None], weights.astype(np.float32)
        return cls(forecaster, *jax.device_put(arrays))

    def sample_losses(self, network: Network, batch: Batch) -> Float[Array, "batch"]:
        geometry, steps = self.forecaster.geometry, batch.targets.shape[1]
        if steps == 1:
            geometry = replace(geometry, policy=geometry.policy.replace(keep_edge_terms=False))
        context = network.prepare(geometry)

        def step(window: Window, frame: tuple[Drivers, Array]) -> tuple[Window, Float[Array, "batch"]]:
            window, prediction = self.forecaster.step(network, context, window, frame[0])
            error = jnp.where(self.scored, prediction - frame[1], 0) / self.scale
            return window, ((error**2 * self.area).sum(axis=-1) * self.channel_weights).sum(axis=-1)

        window = self.forecaster.cleaned(batch.window)
        if steps == 1:
            return step(window, jax.tree.map(lambda array: array[:, 0], (batch.drivers, batch.targets)))[1]
        frames = jax.tree.map(lambda array: array.swapaxes(0, 1), (batch.drivers, batch.targets))
        body = step if geometry.policy.keep_products else jax.checkpoint(step, prevent_cse=False)
        return jax.lax.scan(body, window, frames)[1].mean(axis=0)


def _level_weights(variable: Variable, has_water: Bool[np.ndarray, "channel"]) -> Float[np.ndarray, "channel"]:
    """They add up to the variable's weight: in proportion to pressure in the air, and equally in the sea."""
    shares = np.resize(variable.levels if variable.level_kind == "pressure" else 1.0, variable.size) * has_water
    return variable.weight * shares / (shares.sum() or 1)
