"""A UNet on the masked grid, and the Graph UNet, which reaches a grid of its own from any other.

Maps are [batch, lat, lon, width] and hold zeros on land. The two ends work on wet points only.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from graphcast_ocean.graph.nearest import Nearest
from graphcast_ocean.networks.blocks import EDGE_FEATURES, Block, Noise, product
from graphcast_ocean.networks.interface import Geometry
from graphcast_ocean.networks.messages import spread
from graphcast_ocean.parallel.remat import rematerialised

Maps = Float[Array, "batch lat lon width"]


class Level(NamedTuple):
    """The grid at one resolution."""

    wet: Bool[Array, "lat lon 1"]
    lat_mode: str
    lon_mode: str

    def padded(self, maps: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
        maps = jnp.pad(maps, ((0, 0), rows, (0, 0), (0, 0)), self.lat_mode)
        return jnp.pad(maps, ((0, 0), (0, 0), columns, (0, 0)), self.lon_mode)

    def _sums(self, maps: Maps) -> Maps:
        """Over 2 × 2 cells. An odd grid is first padded at its end."""
        maps = self.padded(maps, (0, maps.shape[1] % 2), (0, maps.shape[2] % 2))
        return maps.reshape(len(maps), maps.shape[1] // 2, 2, maps.shape[2] // 2, 2, -1).sum(axis=(2, 4))

    def pooled(self, maps: Maps) -> tuple[Maps, "Level"]:
        """Means over the wet cells alone, so that land does not dilute a coast."""
        counts = self._sums(self.wet[None].astype(maps.dtype))
        return self._sums(maps) / jnp.maximum(counts, 1), self._replace(wet=counts[0] > 0)

    def refined(self, coarse: Maps) -> Maps:
        rows, columns, _ = self.wet.shape
        return jnp.where(self.wet, coarse.repeat(2, axis=1).repeat(2, axis=2)[:, :rows, :columns], 0)


class Convolutions(nnx.Module):
    """Two blocks whose first layers are 3 × 3 convolutions, the second of them residual."""

    def __init__(self, arguments: list[int], width: int, noise: int, rngs: nnx.Rngs) -> None:
        self.enter = Block([9 * size for size in arguments], width, noise=noise, rngs=rngs)
        self.refine = Block([9 * width], width, noise=noise, rngs=rngs)

    def __call__(self, level: Level, geometry: Geometry, noise: Noise, *arguments: Maps) -> Maps:
        def apply(block: Block, *arguments: Maps) -> Maps:
            first, *others = (_convolved(x, block.first[n][...], level) for n, x in enumerate(arguments))
            return jnp.where(level.wet, block.finish(sum(others, first), noise), 0)

        entered = rematerialised(partial(apply, self.enter), geometry.policy, in_scan=False)(*arguments)
        return entered + rematerialised(partial(apply, self.refine), geometry.policy, in_scan=False)(entered)


def _convolved(maps: Maps, kernel: Float[Array, "9*fan_in width"], level: Level) -> Maps:
    """As three matrix products. On a CPU, XLA's own convolution is ten times slower inside the loop of a rollout."""
    (_, rows, columns, _), padded = maps.shape, level.padded(maps, (1, 1), (1, 1))
    across = jnp.concatenate([padded[:, :, shift : shift + columns] for shift in range(3)], axis=-1)
    first, *others = (product(across[:, shift : shift + rows], part) for shift, part in enumerate(jnp.split(kernel, 3)))
    return sum(others, first)


class UNet(nnx.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int,
        blocks: int,
        padding: str,
        circular: bool,
        noise: int = 0,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        widths = [width << level for level in range(blocks + 1)]
        self.lat_mode, self.circular = "reflect" if padding == "reflect" else "constant", circular
        self.embed_points = Block([inputs], width, noise=noise, rngs=rngs)
        self.down = nnx.List([Convolutions([max(width, own // 2)], own, noise, rngs) for own in widths])
        self.up = nnx.List([Convolutions([2 * own, own], own, noise, rngs) for own in widths[:-1]])
        self.output = Block([width], width, outputs, rngs=rngs)

    def prepare(self, geometry: Geometry) -> Geometry:
        return geometry

    def __call__(
        self, x: Float[Array, "batch point inputs"], context: Geometry, noise: Noise = None
    ) -> Float[Array, "batch point outputs"]:
        points = self.embed_points(x.astype(context.policy.precision), noise=_over(1, noise))
        processed = self._process(points, context, noise)
        return self.output(points + processed if context.skips else processed)

    def _process(
        self, points: Float[Array, "batch point width"], geometry: Geometry, noise: Noise
    ) -> Float[Array, "batch point width"]:
        raster, noise, skipped = geometry.raster, _over(2, noise), []
        assert raster is not None
        level = Level(
            raster.wet[..., None], self.lat_mode, "wrap" if self.circular and raster.is_periodic else "constant"
        )
        maps = raster.to_grid(points)
        for stage in self.down[:-1]:
            skipped.append((maps := stage(level, geometry, noise, maps), level))
            maps, level = level.pooled(maps)
        maps = self.down[-1](level, geometry, noise, maps)
        for stage, (skip, level) in zip(reversed(self.up), reversed(skipped), strict=True):
            maps = stage(level, geometry, noise, level.refined(maps), *[skip] * geometry.skips)
        return raster.to_points(maps)


class GraphUNet(UNet):
    def __init__(self, inputs: int, outputs: int, width: int, *, rngs: nnx.Rngs, **settings: Any) -> None:
        super().__init__(inputs, outputs, width, **settings, rngs=rngs)
        self.encoder, self.decoder = KernelIntegral(width, rngs), KernelIntegral(width, rngs)

    def _process(
        self, points: Float[Array, "batch point width"], geometry: Geometry, noise: Noise
    ) -> Float[Array, "batch point width"]:
        def crossed(crossing: KernelIntegral, values: Array, edges: Nearest) -> Array:
            return rematerialised(lambda values: crossing(values, edges), geometry.policy, in_scan=False)(values)

        assert geometry.crossings is not None
        inward, outward = geometry.crossings
        return crossed(self.decoder, super()._process(crossed(self.encoder, points, inward), geometry, noise), outward)


class KernelIntegral(nnx.Module):
    """The mean of the nearest senders under a learnt kernel of their offsets, which holds at any resolution."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.embed = Block([EDGE_FEATURES], width, rngs=rngs)
        self.update = Block([width], width, rngs=rngs)

    def __call__(self, values: Float[Array, "batch sender width"], edges: Nearest) -> Float[Array, "batch point width"]:
        kernel = 1 + self.embed(jnp.asarray(edges.features[:, :, None], values.dtype))
        senders = spread(values.swapaxes(0, 1), edges.senders).reshape(*kernel.shape[:2], len(values), -1)
        mean = (kernel * senders).mean(axis=1).swapaxes(0, 1)
        return mean + self.update(mean)


def _over(axes: int, noise: Noise) -> Noise:
    """Shaped to broadcast over so many axes of space."""
    return None if noise is None else noise.reshape(len(noise), *[1] * axes, -1)
