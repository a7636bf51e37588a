"""What training minimises: a loss over wet cells, weighted by area, level and variable, along a rollout."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from graphcast_ocean.data.channels import Variable, with_spans
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.samples import Batch, Window
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.forecaster import WINDOW_SPECS, Forecaster, driver_specs
from graphcast_ocean.model.noise import NoiseKind, keys_of
from graphcast_ocean.model.run import Run
from graphcast_ocean.networks.blocks import Noise
from graphcast_ocean.networks.interface import Network
from graphcast_ocean.networks.raster import Raster
from graphcast_ocean.parallel.layout import BY_SAMPLE, WHOLE, by_point
from graphcast_ocean.parallel.remat import rematerialised
from graphcast_ocean.plugins import Code, import_path
from graphcast_ocean.training.losses import BUILT_IN, Comparison
from graphcast_ocean.training.pretraining import corrupted
from graphcast_ocean.training.settings import Extremes, Stage, TrainingSettings

_PLAIN = Stage(steps=0)


class Portion(NamedTuple):
    """The samples of a batch that the devices take at once."""

    batch: Batch
    shares: Float[Any, "batch"]
    """Of the mean over the whole batch."""
    seeds: UInt32[Any, "batch 2"]
    truth_shares: Float[Any, "batch"]
    """Of what is fed back, under scheduled sampling."""
    meta: Batch | None = None
    """As many other samples, which judge the weights that DW-MSE gives to these."""

    def specs(self) -> "Portion":
        batch = Batch(WINDOW_SPECS, driver_specs(1), by_point(4, samples=True))
        return Portion(batch, BY_SAMPLE, BY_SAMPLE, BY_SAMPLE, batch if self.meta else None)


@dataclass(frozen=True)
class Recipe:
    """What a step is compiled for."""

    loss: Code
    names: tuple[str, ...]
    extremes: Extremes
    members: int
    noise_size: int
    input_noise: tuple[NoiseKind, float] | None
    stage: Stage = _PLAIN


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    forecaster: Forecaster
    scored: Bool[Array, "predicted point"]
    area: Float[Array, "point"]
    scale: Float[Array, "predicted 1"]
    channel_weights: Float[Array, "predicted"]
    """Divided by each channel's own wet area, so that a deep level counts as much as the surface."""
    raster: Raster | None
    recipe: Recipe = field(metadata={"static": True})

    @classmethod
    def create(
        cls, forecaster: Forecaster, run: Run, domain: Domain, settings: TrainingSettings, loss: Code | None = None
    ) -> Self:
        """`loss` is a user's own."""
        predicted, scored = run.channels.predicted, domain.scored_mask(run.channels)
        area = domain.points.area / domain.points.area.mean() if settings.area_weights else np.ones(len(domain.points))
        wet_area = np.array([area[mask].sum() for mask in scored])
        weights = np.concatenate([_level_weights(v, wet_area[span] > 0) for v, span in with_spans(predicted)])
        weights /= np.where(wet_area > 0, wet_area, 1)
        arrays: Any = scored, area.astype(np.float32), run.statistics.error_scale[:, None], weights.astype(np.float32)
        recipe = Recipe(
            loss or BUILT_IN[settings.loss or "mse"],
            tuple(name for variable in predicted for name in variable.channel_names),
            settings.extremes,
            settings.members or 1,
            run.manifest.network.noise or 0,
            (settings.noise, settings.noise_scale) if settings.noise else None,
        )
        arrays += Raster.of(domain.points) if loss else None, recipe
        return cls(forecaster, *arrays)

    def specs(self) -> Self:
        specs: Any = by_point(2), by_point(1), WHOLE, WHOLE, jax.tree.map(lambda _: WHOLE, self.raster), self.recipe
        return type(self)(self.forecaster.specs(), *specs)

    def placed(self) -> Self:
        return self.forecaster.layout.place(self, self.specs())

    def with_recipe(self, **changes: Any) -> Self:
        return replace(self, recipe=replace(self.recipe, **changes))

    def for_stage(self, stage: Stage) -> Self:
        alone = {"members": 1, "noise_size": 0} if stage.deterministic else {}
        return self.with_recipe(stage=stage.replace(steps=0, learning_rate=None), **alone)

    def for_validation(self) -> Self:
        """A forecast as a user would make it, with all steps counted alike."""
        return self.with_recipe(stage=_PLAIN, input_noise=None)

    @property
    def cell_weights(self) -> Float[Array, "predicted point"]:
        return jnp.where(self.scored, self.channel_weights[:, None] * self.area, 0)

    def lead_weights(self, steps: int) -> Float[np.ndarray, "steps"]:
        """They add up to 1, so that a learning rate means the same in every stage."""
        stage, leads = self.recipe.stage, np.arange(steps)
        weights = {"all": np.ones(steps), "last": leads == steps - 1, "discounted": stage.discount**leads}
        return (weights[stage.supervise] / weights[stage.supervise].sum()).astype(np.float32)

    def sample_losses(self, network: Network, portion: Portion) -> Float[Array, "batch"]:
        """The part of each sample's loss that falls on this device's points."""
        losses = self.along_rollout(network, portion, self._total)
        return (losses * self.lead_weights(len(losses))[:, None]).sum(axis=0)

    def _total(self, comparison: Comparison) -> Float[Array, ""]:
        loss = jnp.asarray(self.recipe.loss(comparison))
        if loss.shape not in ((), comparison.mask.shape):
            raise UserError(
                f"The loss {import_path(self.recipe.loss)} returns {loss.shape}. It must return one number, "
                f"or one for each cell: [channel, point] = {comparison.mask.shape}."
            )
        return (jnp.where(comparison.mask, loss, 0) * comparison.weights).sum(axis=-1).sum() if loss.shape else loss

    def along_rollout(
        self, network: Network, portion: Portion, measure: Callable[[Comparison], Array]
    ) -> Float[Array, "step batch ..."]:
        recipe, forecaster, batch = self.recipe, self.forecaster, portion.batch
        stage, geometry, (samples, steps) = recipe.stage, forecaster.geometry, batch.targets.shape[:2]
        policy = replace(geometry.policy, keep_edge_terms=geometry.policy.keep_edge_terms and steps > 1)
        context = network.prepare(replace(geometry, policy=policy, skips=stage.task != "autoencoder"))
        input_keys, network_keys, corruption_keys = jax.vmap(lambda key: jax.random.split(key, 3))(
            keys_of(portion.seeds)
        ).T

        def for_members(tree: Any) -> Any:
            return (
                jax.tree.map(lambda array: array.repeat(recipe.members, axis=0), tree) if recipe.members > 1 else tree
            )

        def measured(predictions: Array, targets: Array, basis: Array, mask: Array, scales: Array) -> Array:
            def one(members: Array, target: Array, basis: Array, mask: Array) -> Array:
                values = jnp.where(mask, members, 0), jnp.where(mask, target, 0)
                weights, about = jnp.where(mask, self.cell_weights, 0), forecaster.centres(basis)
                return measure(
                    Comparison(*values, mask, weights, recipe.names, scales, about, recipe.extremes, self.raster)
                )

            members = predictions.reshape(samples, -1, *predictions.shape[1:])
            return jax.vmap(one, (0, 0, 0, 0 if mask.ndim == 3 else None))(members, targets, basis, mask)

        def step(window: Window, lead: Array | int) -> tuple[Window, Array]:
            # Indexed here, because a scan over time would first copy every frame to bring that axis to the front.
            drivers, target = jax.tree.map(lambda array: array[:, lead], (batch.drivers, batch.targets))
            if every := stage.cut_every:
                window = jax.tree.map(lambda a: jnp.where(lead % every, a, jax.lax.stop_gradient(a)), window)
            noise = self._noise(network_keys, lead)
            window, prediction = forecaster.step(network, context, window, for_members(drivers), noise)
            if stage.scheduled_sampling:
                window = forecaster.cleaned(_blended(window, *for_members((target, portion.truth_shares))))
            return window, measured(prediction, target, drivers.basis, self.scored, self.scale)

        window = forecaster.cleaned(batch.window)
        if stage.task != "forecast":
            seen, target, counted = corrupted(forecaster, window, stage, corruption_keys)
            drivers, basis = jax.tree.map(lambda array: array[:, 0], batch.drivers), window.basis[:, -1]
            seen, drivers = for_members((seen, drivers))
            outputs = forecaster.outputs(network, context, seen, drivers, self._noise(network_keys, 0))
            rebuilt = forecaster.centres(for_members(basis)) + outputs * forecaster.local_spread
            return measured(rebuilt, target, basis, self.scored & counted, forecaster.mean_spread)[None]
        if recipe.input_noise:
            kind, size = recipe.input_noise
            window = forecaster.perturbed(window, kind, input_keys, size * forecaster.local_scale)
        if steps == 1:
            return step(for_members(window), 0)[1][None]
        body = step if policy.name == "keep" else rematerialised(step, policy, offload="window")
        return jax.lax.scan(body, for_members(window), jnp.arange(steps))[1]

    def _noise(self, keys: Array, lead: Array | int) -> Noise:
        shape = self.recipe.members, self.recipe.noise_size
        if not shape[1]:
            return None
        return jax.lax.collapse(
            jax.vmap(lambda key: jax.random.normal(jax.random.fold_in(key, lead), shape))(keys), 0, 2
        )


def _blended(window: Window, target: Float[Array, "batch predicted point"], shares: Float[Array, "batch"]) -> Window:
    newest = window.state[:, -1]
    newest += shares[:, None, None] * (target[:, : newest.shape[1]] - newest)
    return window._replace(state=jnp.concatenate([window.state[:, :-1], newest[:, None]], axis=1))


def _level_weights(variable: Variable, has_water: Bool[np.ndarray, "channel"]) -> Float[np.ndarray, "channel"]:
    """They add up to the variable's weight: in proportion to pressure in the air, and equally in the sea."""
    shares = np.resize(variable.levels if variable.level_kind == "pressure" else 1.0, variable.size) * has_water
    return variable.weight * shares / (shares.sum() or 1)
