"""DW-MSE's weight network, at a cost that is linear in the points."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from graphcast_ocean.networks.blocks import Block

_TOKENS, _HEADS = 64, 4
FIELDS = 2
"""The frame before each target, and the target."""


class FieldBranch(nnx.Module):
    """Each point reads its own values, and what self-attention has told its patch of all the others."""

    def __init__(self, channels: int, width: int, rngs: nnx.Rngs) -> None:
        self.embed = Block([FIELDS * channels + 3], width, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(_HEADS, width, decode=False, keep_rngs=False, rngs=rngs)
        self.output = Block([FIELDS * channels, width, width], width, channels, rngs=rngs)

    def __call__(
        self, fields: Float[Array, "n point fields*channel"], position: Float[Array, "point 3"]
    ) -> Float[Array, "n point channel"]:
        count, points, _ = fields.shape
        embedded = self.embed(jnp.concatenate([fields, jnp.broadcast_to(position, (count, points, 3))], axis=-1))
        # Points follow a space-filling curve, so a run of them is a patch, on any mask.
        size = -(-points // _TOKENS)
        patches = jnp.pad(embedded, ((0, 0), (0, -points % size), (0, 0)), "edge")
        tokens = patches.reshape(count, -1, size, embedded.shape[-1]).mean(axis=2)
        informed = self.output.project(2, tokens + self.attention(tokens)).repeat(size, axis=1)[:, :points]
        return self.output.finish(self.output.project(0, fields) + self.output.project(1, embedded) + informed)


class WeightNetwork(nnx.Module):
    def __init__(self, channels: int, _: int, width: int, branches: str, mix: float, *, rngs: nnx.Rngs) -> None:
        self.mix = {"both": mix, "loss": 1.0, "fields": 0.0}[branches]
        if self.mix > 0:
            self.from_loss = Block([channels], width, channels, rngs=rngs)
        if self.mix < 1:
            self.from_fields = FieldBranch(channels, width, rngs)

    def __call__(
        self,
        losses: Float[Array, "n point channel"],
        fields: Float[Array, "n point fields*channel"],
        position: Float[Array, "point 3"],
    ) -> Float[Array, "n point channel"]:
        """Between 0 and 1."""
        # Squared errors have a long tail, which would otherwise drive the sigmoid to its ends.
        of_loss = self.from_loss(jnp.log1p(losses)) if self.mix > 0 else 0
        of_fields = self.from_fields(fields, position) if self.mix < 1 else 0
        return jax.nn.sigmoid(self.mix * of_loss + (1 - self.mix) * of_fields)
