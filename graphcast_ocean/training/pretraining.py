"""Tasks in which the network rebuilds the last frame that it is shown."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from graphcast_ocean.data.samples import Window
from graphcast_ocean.model.forecaster import Forecaster
from graphcast_ocean.training.settings import Stage

_NOISE, _HIDDEN_SHARE = 0.1, 0.5


def corrupted(
    forecaster: Forecaster, window: Window, stage: Stage, keys: Array
) -> tuple[Window, Float[Array, "batch predicted point"], Bool[Array, "batch predicted 1"]]:
    """What the network sees, what it should return, and the channels that count.

    All frames are spoilt alike: from an untouched earlier one, the slow ocean could simply be copied.
    """
    (batch, _, state, _), seen = window.state.shape, window
    counted = jnp.ones((batch, state, 1), bool)
    if stage.task == "denoising":
        seen = forecaster.perturbed(window, "gaussian", keys, (stage.corruption or _NOISE) * forecaster.local_spread)
    elif stage.task == "masked":
        hidden = np.clip(round((stage.corruption or _HIDDEN_SHARE) * state), 1, state - 1)
        counted = jax.vmap(lambda key: jax.random.permutation(key, state))(keys)[..., None] < hidden
        blank = forecaster.centres(window.basis)[:, :, :state]
        seen = forecaster.cleaned(window._replace(state=jnp.where(counted[:, None], blank, window.state)))
    output_only = (0, 0), (0, len(forecaster.centre) - state), (0, 0)
    return seen, jnp.pad(window.state[:, -1], output_only), jnp.pad(counted, output_only)
