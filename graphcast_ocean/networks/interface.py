"""What a network is given, and what it must offer."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
from jaxtyping import Array, Float

from graphcast_ocean.graph.graph import Graph
from graphcast_ocean.graph.nearest import Nearest
from graphcast_ocean.networks.raster import Raster
from graphcast_ocean.parallel.policy import Policy


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Geometry:
    """What a network's `prepare` is given. Ours get only the parts that they use; your own gets graph and raster.

    It is an argument of the compiled step rather than a constant in it, which keeps compilation quick.
    """

    graph: Graph | None
    policy: Policy = field(metadata={"static": True})
    raster: Raster | None = None
    crossings: tuple[Nearest, Nearest] | None = None
    """To the raster and back, where that is not the data's own grid."""
    skips: bool = field(default=True, metadata={"static": True})
    """False while an auto-encoder is trained: nothing may then bypass the network's middle."""


class Network(Protocol):
    def prepare(self, geometry: Geometry) -> Any:
        """The context for a whole rollout."""

    def __call__(
        self, x: Float[Array, "batch point inputs"], context: Any, noise: Float[Array, "batch noise"] | None = None
    ) -> Float[Array, "batch point outputs"]: ...
