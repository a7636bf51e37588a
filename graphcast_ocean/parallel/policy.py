"""How a step trades memory for time. But for precision, nothing here changes more than the rounding of results."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import Field, PositiveFloat, PositiveInt

from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.settings import Settings

Precision = Literal["float32", "bfloat16"]
PolicyName = Literal["keep", "recompute", "regroup", "offload"]
POLICIES: tuple[PolicyName, ...] = get_args(PolicyName)
"""From the fastest to the leanest."""

# Values in one chunk of edges. A CPU is fastest when a chunk fits its cache, an accelerator when it is kept busy.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 1 << 19, 1 << 26
_CROSSING_EDGES_PER_POINT = 4.7


class ComputeSettings(Settings):
    """What is left open is the fastest choice that fits. But for `precision`, these change only rounding."""

    precision: Precision | None = None
    """Of the network's inside. Default: `bfloat16` on an accelerator, `float32` on a CPU."""
    policy: Literal["auto"] | PolicyName = "auto"
    """What the backward pass finds kept, from the fastest to the leanest."""
    partitions: PositiveInt | None = None
    """The devices that share one sample."""
    accumulate: PositiveInt | None = None
    """The parts in which a batch is taken, one after another."""
    chunk_edges: Annotated[int, Field(ge=3)] | None = None
    """The edges computed at a time."""
    memory_gib: PositiveFloat | None = None
    """What a step may use of each device. Default: all."""

    def precision_on(self, hardware: Hardware) -> Precision:
        return self.precision or ("bfloat16" if hardware.accelerated else "float32")


class Workload(NamedTuple):
    points: int
    mesh_edges: int
    width: int
    layers: int
    batch: int
    rollout: int
    is_lean: bool = False
    """Edges then have neither states nor matrix products in the layers."""
    convolutions: int = 0
    """A UNet's, each counted as 3 × 3 at the first width on all points."""

    def on_one_device(self, batch: int, partitions: int) -> Self:
        return self._replace(points=self.points // partitions, mesh_edges=self.mesh_edges // partitions, batch=batch)

    @property
    def forward_flops(self) -> float:
        """An estimate for one step of the whole batch, from the matrix products of width × width."""
        crossing, layer = (1, 1.0) if self.is_lean else (3, 2.6)
        on_mesh = crossing * _CROSSING_EDGES_PER_POINT * self.points + layer * self.layers * self.mesh_edges
        products = 9 * (1 + self.convolutions) * self.points + (on_mesh if self.mesh_edges else 0)
        return 2.0 * self.width**2 * self.batch * products


@dataclass(frozen=True)
class Policy:
    name: PolicyName
    precision: Precision
    chunk_edges: int
    keep_edge_terms: bool = False
    """Keep the encoder's and decoder's edge embeddings through a rollout."""

    @classmethod
    def choose(cls, name: PolicyName, settings: ComputeSettings, work: Workload, hardware: Hardware) -> Self:
        """`work` is that of one device."""
        precision, frugal = settings.precision_on(hardware), name in ("regroup", "offload")
        chunk = _ACCELERATOR_CHUNK // (4 if frugal else 1) if hardware.accelerated else _CPU_CHUNK
        edge_terms = _CROSSING_EDGES_PER_POINT * work.points * work.width * _bytes_per_value(precision)
        return cls(
            name,
            precision,
            settings.chunk_edges or max(256, chunk // (work.width * work.batch)),
            work.rollout > 1 and not frugal and edge_terms < hardware.memory / 8,
        )

    def layer_group(self, layers: int) -> int:
        """The backward pass keeps the edge states of one layer in so many."""
        return max(1, math.isqrt(layers)) if self.name == "regroup" else 1

    def activation_bytes(self, work: Workload) -> int:
        """A low estimate of what a training step stores. It spares compiling the policies that cannot fit."""
        group = self.layer_group(work.layers)
        if self.name == "keep":
            layer, crossing = (1, 16) if work.is_lean else (3, 26)
            rows = work.rollout * (layer * work.layers * work.mesh_edges + crossing * work.points)
        elif work.is_lean:
            rows = work.mesh_edges // work.batch + 2 * work.points
        else:
            stored_layers = 1 if self.name == "offload" else work.layers // group + group
            rows = (stored_layers + 1) * work.mesh_edges + 2 * work.points
        return rows * work.batch * work.width * _bytes_per_value(self.precision)


def _bytes_per_value(precision: Precision) -> int:
    return 4 if precision == "float32" else 2
