"""How a step trades memory for time. A policy changes the rounding of results and nothing else."""

import math
import os
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, PositiveInt

from graphcast_ocean.settings import Settings

Precision = Literal["float32", "bfloat16"]
# Values in one chunk of edges. A CPU is fastest when a chunk fits its cache, an accelerator when it is kept busy.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 1 << 19, 1 << 26
# On a CPU, touching more fresh memory than this costs as much as computing the values again.
_CPU_KEPT_BYTES = 500e6
_CROSSING_EDGES_PER_POINT = 4.7


class Workload(NamedTuple):
    points: int
    mesh_edges: int
    width: int
    layers: int
    batch: int
    rollout: int

    @property
    def forward_flops(self) -> float:
        """An estimate for one step of the whole batch, from the matrix products of width × width."""
        products = (9 + 3 * _CROSSING_EDGES_PER_POINT) * self.points + 2.6 * self.layers * self.mesh_edges
        return 2.0 * self.width**2 * self.batch * products


class Policy(Settings):
    precision: Precision | None = None
    """Of the network's inside: bfloat16 on an accelerator, float32 on a CPU."""
    chunk_edges: Annotated[int, Field(ge=3)] | None = None
    keep_edge_terms: bool | None = None
    """Keep the encoder's and decoder's edge embeddings through a rollout."""
    keep_products: bool | None = None
    """Keep matrix products for the backward pass instead of computing them again."""
    layer_group: PositiveInt | None = None
    """Keep the edge states of only every so many layers for the backward pass."""

    def resolved(self, work: Workload) -> "Policy":
        """With the fastest choice that fits the device for each setting left open."""
        precision = self.precision or ("float32" if on_cpu() else "bfloat16")
        row, memory = work.width * (4 if precision == "float32" else 2), _device_bytes()
        crossing = _CROSSING_EDGES_PER_POINT * work.points * row
        edge_states = work.layers * work.mesh_edges * work.batch * row
        products = work.rollout * (3 * edge_states + 6 * work.batch * crossing)
        divisors = [n for n in range(1, math.isqrt(work.layers) + 1) if work.layers % n == 0]
        return self.with_defaults(
            precision=precision,
            chunk_edges=max(256, (_CPU_CHUNK if on_cpu() else _ACCELERATOR_CHUNK) // (work.width * work.batch)),
            keep_edge_terms=work.rollout > 1 and crossing < memory / 8,
            keep_products=products < (_CPU_KEPT_BYTES if on_cpu() else memory / 3),
            layer_group=1 if edge_states < memory / 4 else divisors[-1],
        )


def on_cpu() -> bool:
    import jax

    return jax.default_backend() == "cpu"


def _device_bytes() -> int:
    import jax

    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host)
