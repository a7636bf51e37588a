"""Research code as a user would write it, small enough to work results out by hand."""

import jax.numpy as jnp
from flax import nnx


class Constant(nnx.Module):
    """Returns its one weight everywhere."""

    def __init__(self, inputs, outputs, *, rngs):
        self.outputs, self.value = outputs, nnx.Param(jnp.zeros(1))

    def prepare(self, geometry):
        return None

    def __call__(self, x, context, noise=None):
        return jnp.broadcast_to(self.value[...], (*x.shape[:2], self.outputs))


class Copy(Constant):
    """Returns the last frame as it reads it."""

    def __call__(self, x, context, noise=None):
        return x[..., : self.outputs] + self.value[...]


class Linear(nnx.Module):
    def __init__(self, inputs, outputs, noise=0, *, rngs):
        self.layer = nnx.Linear(inputs + noise, outputs, kernel_init=nnx.initializers.normal(0.01), rngs=rngs)

    def prepare(self, geometry):
        return None

    def __call__(self, x, context, noise=None):
        if noise is not None:
            x = jnp.concatenate([x, jnp.broadcast_to(noise[:, None], (*x.shape[:2], noise.shape[-1]))], axis=-1)
        return self.layer(x)


class Stencil(nnx.Module):
    def __init__(self, inputs, outputs, size, *, rngs):
        self.convolution = nnx.Conv(inputs, outputs, (size, size), rngs=rngs)

    def prepare(self, geometry):
        return geometry.raster

    def __call__(self, x, raster, noise=None):
        return raster.to_points(self.convolution(raster.to_grid(x)))


def northward_slopes(comparison):
    error = comparison.to_grid(comparison.error)
    return (jnp.diff(error, axis=-2) ** 2).mean() + (comparison.weights * comparison.error**2).sum()
