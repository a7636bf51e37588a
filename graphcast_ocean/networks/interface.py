"""What a network is given, and what it must offer."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
from jaxtyping import Array, Float

from graphcast_ocean.graph.graph import Graph
from graphcast_ocean.parallel.policy import Policy


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Geometry:
    """An argument of the compiled step rather than a constant in it, which keeps compilation quick."""

    graph: Graph
    policy: Policy = field(metadata={"static": True})


class Network(Protocol):
    def prepare(self, geometry: Geometry) -> Any:
        """The context for a whole rollout."""

    def __call__(
        self, x: Float[Array, "batch point inputs"], context: Any, noise: Array | None = None
    ) -> Float[Array, "batch point outputs"]: ...
