"""The one kind of block of every network: a two-layer perceptron followed by layer normalisation."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from graphcast_ocean.parallel.remat import PRODUCT

NODE_FEATURES, EDGE_FEATURES = 3, 4
_EPSILON = 1e-5
# In a narrower product, a transposed copy costs more than it saves.
_TRANSPOSED_WIDTH = 256
Noise = Float[Array, "*#n noise"] | None


def product(x: Float[Array, "*n fan_in"], kernel: Float[Array, "fan_in fan_out"]) -> Float[Array, "*n fan_out"]:
    dot = _wide_dot if kernel.shape[1] >= _TRANSPOSED_WIDTH else _dot
    return dot(x.reshape(-1, x.shape[-1]), kernel.astype(x.dtype)).reshape(*x.shape[:-1], -1)


def _dot(left: Float[Array, "n inner"], right: Float[Array, "inner m"]) -> Float[Array, "n m"]:
    # Accelerators round float32 products to fewer bits unless told not to.
    return jnp.dot(left, right, precision="highest" if left.dtype == jnp.float32 else None)


def _dot_backward(saved: tuple[Array, Array], gradient: Float[Array, "n m"]) -> tuple[Array, Array]:
    left, right = saved
    # On a CPU, XLA would fold the transpose into the product, and then have only a slower library for it.
    transposed = jax.lax.platform_dependent(left.T, cpu=jax.lax.optimization_barrier, default=lambda same: same)
    return _dot(gradient, right.T), _dot(transposed, gradient)


_wide_dot = jax.custom_vjp(_dot)
_wide_dot.defvjp(lambda left, right: (_dot(left, right), (left, right)), _dot_backward)


class Block(nnx.Module):
    """LayerNorm(W₁ swish(W₀ [x₀, x₁, …] + b₀) + b₁), without ever joining the arguments.

    W₀ is held in one part for each argument, so that a node's features can be projected once and then
    gathered to its edges. With `outputs`, the block ends the network and is not normalised.
    With `noise`, a random vector of that size shifts the normalisation's scale and offset.
    """

    def __init__(
        self, arguments: Sequence[int], width: int, outputs: int | None = None, noise: int = 0, *, rngs: nnx.Rngs
    ) -> None:
        initial = nnx.initializers.lecun_normal()
        self.first = split_matrix(arguments, width, rngs)
        self.first_bias = nnx.Param(jnp.zeros(width))
        # A new model starts close to persistence, yet not at zero, which would hide every other gradient.
        self.second = nnx.Param(initial(rngs.params(), (width, outputs or width)) * (0.1 if outputs else 1))
        self.second_bias = nnx.Param(jnp.zeros(outputs or width))
        self.normalised = outputs is None
        if self.normalised:
            self.scale = nnx.Param(jnp.ones(width))
            self.offset = nnx.Param(jnp.zeros(width))
        if noise:
            self.noise_to_scale = nnx.Param(0.1 * initial(rngs.params(), (noise, width)))
            self.noise_to_offset = nnx.Param(0.1 * initial(rngs.params(), (noise, width)))

    def __call__(self, *arguments: Float[Array, "*n _fan_in"], noise: Noise = None) -> Float[Array, "*n fan_out"]:
        first, *others = (self.project(index, x) for index, x in enumerate(arguments))
        return self.finish(sum(others, first), noise)

    def project(self, argument: int, x: Float[Array, "*n fan_in"]) -> Float[Array, "*n width"]:
        return product(x, self.first[argument][...])

    def finish(self, projections: Float[Array, "*n width"], noise: Noise = None) -> Float[Array, "*n fan_out"]:
        """The rest of the block, from the sum of its arguments' projections."""
        dtype, leading = projections.dtype, projections.shape[:-1]
        summed = projections.reshape(-1, projections.shape[-1]) + self.first_bias[...].astype(dtype)
        hidden = jax.nn.swish(checkpoint_name(summed, PRODUCT))
        kernel, bias = self.second[...], self.second_bias[...]
        if not self.normalised:
            return (product(hidden, kernel).astype(jnp.float32) + bias).reshape(*leading, -1)
        # Centring the weights centres every output, which saves LayerNorm a pass over the largest arrays.
        kernel, bias = kernel - kernel.mean(axis=-1, keepdims=True), bias - bias.mean()
        centred = checkpoint_name(product(hidden, kernel) + bias.astype(dtype), PRODUCT)
        unit, scale, offset = _unit_spread(centred.astype(jnp.float32)), self.scale[...], self.offset[...]
        if noise is not None:
            unit = unit.reshape(*leading, -1)
            scale = scale + product(noise, self.noise_to_scale[...])
            offset = offset + product(noise, self.noise_to_offset[...])
        return (unit * scale + offset).astype(dtype).reshape(*leading, -1)


def split_matrix(arguments: Sequence[int], width: int, rngs: nnx.Rngs) -> nnx.List:
    """A matrix that reads the joined arguments, in one part for each."""
    joined = nnx.initializers.lecun_normal()(rngs.params(), (sum(arguments), width))
    ends = [sum(arguments[: index + 1]) for index in range(len(arguments) - 1)]
    return nnx.List([nnx.Param(part) for part in jnp.split(joined, ends)])


@jax.custom_vjp
def _unit_spread(centred: Float[Array, "n width"]) -> Float[Array, "n width"]:
    """Has a backward rule of its own, with fewer passes over the array than the derived one."""
    return _unit_spread_forward(centred)[0]


def _unit_spread_forward(centred: Float[Array, "n width"]) -> tuple[Array, tuple[Array, Array]]:
    factor = jax.lax.rsqrt(jnp.mean(centred * centred, axis=-1, keepdims=True) + _EPSILON)
    return centred * factor, (centred * factor, factor)


def _unit_spread_backward(saved: tuple[Array, Array], gradient: Float[Array, "n width"]) -> tuple[Array]:
    result, factor = saved
    return (factor * (gradient - result * jnp.mean(gradient * result, axis=-1, keepdims=True)),)


_unit_spread.defvjp(_unit_spread_forward, _unit_spread_backward)
