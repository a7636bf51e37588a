"""The loss: squared scaled errors over wet cells, weighted by area, level and variable, along a rollout."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from graphcast_ocean.data.channels import Channels, Variable, with_spans
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.samples import Batch, Window
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.model.forecaster import Forecaster
from graphcast_ocean.networks.interface import Network
from graphcast_ocean.parallel.layout import WHOLE, by_point
from graphcast_ocean.parallel.remat import rematerialised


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
        arrays: Any = scored, area.astype(np.float32), statistics.error_scale[:, None], weights.astype(np.float32)
        return cls(forecaster, *arrays)

    def specs(self) -> Self:
        specs: Any = by_point(2), by_point(1), WHOLE, WHOLE
        return type(self)(self.forecaster.specs(), *specs)

    def placed(self) -> Self:
        return self.forecaster.layout.place(self, self.specs())

    def sample_losses(self, network: Network, batch: Batch) -> Float[Array, "batch"]:
        """The part of each sample's loss that falls on this device's points."""
        geometry, steps = self.forecaster.geometry, batch.targets.shape[1]
        if steps == 1:
            geometry = replace(geometry, policy=replace(geometry.policy, keep_edge_terms=False))
        context = network.prepare(geometry)

        def step(window: Window, lead: Array | int) -> tuple[Window, Float[Array, "batch"]]:
            # Indexed here, because a scan over time would first copy every frame to bring that axis to the front.
            drivers, target = jax.tree.map(lambda array: array[:, lead], (batch.drivers, batch.targets))
            window, prediction = self.forecaster.step(network, context, window, drivers)
            error = jnp.where(self.scored, prediction - target, 0) / self.scale
            return window, ((error**2 * self.area).sum(axis=-1) * self.channel_weights).sum(axis=-1)

        window, policy = self.forecaster.cleaned(batch.window), geometry.policy
        if steps == 1:
            return step(window, 0)[1]
        body = step if policy.name == "keep" else rematerialised(step, policy, offload="window")
        return jax.lax.scan(body, window, jnp.arange(steps))[1].mean(axis=0)


def _level_weights(variable: Variable, has_water: Bool[np.ndarray, "channel"]) -> Float[np.ndarray, "channel"]:
    """They add up to the variable's weight: in proportion to pressure in the air, and equally in the sea."""
    shares = np.resize(variable.levels if variable.level_kind == "pressure" else 1.0, variable.size) * has_water
    return variable.weight * shares / (shares.sum() or 1)
