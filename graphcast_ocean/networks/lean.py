"""Lean messages, which need no matrix product for each edge."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from graphcast_ocean.networks.blocks import product, split_matrix


class LeanMessage(nnx.Module):
    """swish(gain × edge + A sender + B receiver), offered as a `Block` of those three arguments is.

    A second matrix would commute with the sum over edges, so the node block's first one stands in for it.
    """

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.gain = nnx.Param(jnp.ones(width))
        self.first = split_matrix([width] * 2, width, rngs)

    def project(self, argument: int, x: Float[Array, "*n width"]) -> Float[Array, "*n width"]:
        return product(x, self.first[argument - 1][...]) if argument else x * self.gain[...].astype(x.dtype)

    def finish(self, projections: Float[Array, "*n width"]) -> Float[Array, "*n width"]:
        return jax.nn.swish(projections)
