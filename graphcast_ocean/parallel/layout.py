"""Devices in rows and columns: a row shares one sample's graph, and each row has samples of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from graphcast_ocean.errors import UserError
from graphcast_ocean.parallel.hardware import Hardware

Tree = TypeVar("Tree")

# Rows have two axes, an odd one and a power of two, so that weights of width 512 are still split over 12 devices.
ROWS = ("odd_rows", "even_rows")
PARTS = "parts"
EVERYWHERE = (*ROWS, PARTS)
WHOLE, BY_PART, BY_SAMPLE = PartitionSpec(), PartitionSpec(PARTS), PartitionSpec(ROWS)


def by_point(ndim: int, samples: bool = False) -> PartitionSpec:
    """For an array with points last, and perhaps samples first."""
    return PartitionSpec(ROWS if samples else None, *[None] * (ndim - 2), PARTS) if ndim > 1 else BY_PART


def partition_counts(devices: int, wanted: int | None = None) -> list[int]:
    """The ways to share a sample among some of the devices, from the fewest."""
    counts = [count for count in range(1, devices + 1) if devices % count == 0]
    if wanted and wanted not in counts:
        raise UserError(f"{wanted} partitions do not divide the {devices} device{'s' * (devices > 1)} of this job.")
    return [wanted] if wanted else counts


@dataclass(frozen=True)
class Layout:
    mesh: Mesh
    splits_weights: bool = True
    """Devices that share their memory gain nothing by it."""

    @classmethod
    def of(cls, devices: Sequence[Any], partitions: int = 1) -> Self:
        rows = len(devices) // partitions
        even = rows & -rows
        return cls(Mesh(np.array(devices).reshape(rows // even, even, partitions), EVERYWHERE))

    @classmethod
    def on(cls, hardware: Hardware, partitions: int = 1) -> Self:
        return replace(cls.of(hardware.devices, partitions), splits_weights=not hardware.is_halved)

    def __str__(self) -> str:
        return f"{self.rows} × {self.partitions}"

    @property
    def partitions(self) -> int:
        return self.mesh.shape[PARTS]

    @property
    def rows(self) -> int:
        return self.mesh.size // self.partitions

    @property
    def own_rows(self) -> range:
        """Those in which this process has a device. It reads their samples, and no others."""
        own = np.flatnonzero([device.process_index == jax.process_index() for device in self.mesh.devices.flat])
        return range(own[0] // self.partitions, own[-1] // self.partitions + 1)

    def own_samples(self, count: int) -> slice:
        """Of `count` samples, which fill the rows evenly."""
        return slice(self.own_rows.start * count // self.rows, self.own_rows.stop * count // self.rows)

    def weight_axes(self, shape: tuple[int, ...]) -> tuple[str, ...]:
        """The axes over which a weight's last dimension is split: as many as divide it."""
        axes: list[str] = []
        left = shape[-1] if shape and self.splits_weights else 1
        for axis, size in self.mesh.shape.items():
            if size > 1 and left % size == 0:
                axes, left = [*axes, axis], left // size
        return tuple(axes)

    def weight_specs(self, tree: Any) -> Any:
        """For weights, their gradients or an optimiser's state."""

        def spec(leaf: Any) -> PartitionSpec:
            axes = self.weight_axes(leaf.shape)
            return PartitionSpec(*[None] * (leaf.ndim - 1), axes) if axes else WHOLE

        return jax.tree.map(spec, tree)

    def split(self, tree: Tree) -> Tree:
        """Inside a compiled step, keeps these as weights are kept."""
        return jax.lax.with_sharding_constraint(tree, self.shardings(self.weight_specs(tree)))

    def shardings(self, specs: Any) -> Any:
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)

    def on_each_device(self, function: Callable[..., Tree], in_specs: Any, out_specs: Any) -> Callable[..., Tree]:
        # Gradients are taken inside, of each device's own share of the loss, and sums over devices are written out.
        # That needs none of JAX's inference of what is replicated, so a network needs no annotations for it.
        return jax.shard_map(function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)

    def abstract(self, tree: Tree, specs: Any, own_samples: bool = False) -> Tree:
        """What `place` would give, without using any memory."""
        return _map(partial(self._abstract, own_samples), tree, specs)

    def place(self, tree: Tree, specs: Any, own_samples: bool = False) -> Tree:
        """Sends host arrays to the devices. With `own_samples`, their first axis holds only this process's samples.

        Points are filled up to divide evenly: masks with False, and the rest with ones, which are safe to divide by.
        """
        return _map(partial(self._place, own_samples), tree, specs)

    def fetch(self, tree: Tree) -> Tree:
        """Whole host copies. Every process must ask for them."""
        if self.mesh.is_multi_process:
            tree = jax.jit(_unchanged, out_shardings=self.shardings(WHOLE))(tree)
        return jax.tree.map(np.array, tree)

    def _abstract(self, own_samples: bool, array: Any, spec: PartitionSpec) -> jax.ShapeDtypeStruct:
        shape = list(array.shape)
        if own_samples:
            shape[0] = shape[0] // len(self.own_rows) * self.rows
        for dimension, axis in enumerate(spec):
            if axis == PARTS:
                shape[dimension] += -shape[dimension] % self.partitions
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        return jax.ShapeDtypeStruct(tuple(shape), dtype, sharding=NamedSharding(self.mesh, spec))

    def _place(self, own_samples: bool, array: Any, spec: PartitionSpec) -> jax.Array:
        target, array = self._abstract(own_samples, array, spec), np.asarray(array)
        first = self.own_samples(target.shape[0]).start if own_samples else 0

        def shard(index: Any) -> np.ndarray:
            spans = [range(size)[span] for span, size in zip(index, target.shape, strict=True)]
            offsets = [first, *[0] * array.ndim]
            part = array[tuple(slice(s.start - o, s.stop - o) for s, o in zip(spans, offsets, strict=False))]
            missing = [(0, len(span) - size) for span, size in zip(spans, part.shape, strict=True)]
            if any(after for _, after in missing):
                part = np.pad(part, missing, constant_values=part.dtype != bool)
            return np.asarray(part, target.dtype)

        return jax.make_array_from_callback(target.shape, target.sharding, shard, target.dtype)


def _map(function: Callable[[Any, PartitionSpec], Any], tree: Tree, specs: Any) -> Tree:
    """One spec may stand for a whole branch of the tree."""
    return jax.tree.map(lambda spec, branch: jax.tree.map(lambda leaf: function(leaf, spec), branch), specs, tree)


def _unchanged(tree: Tree) -> Tree:
    return tree
