"""Batches in an order that follows from the seed and the step, read ahead within a bound in bytes."""

import signal
from collections.abc import Generator, Sequence
from contextlib import closing

import grain
import numpy as np
from jaxtyping import Float, Int

from graphcast_ocean.data.loader_settings import LoaderSettings
from graphcast_ocean.data.samples import Batch, Sampler, Starts
from graphcast_ocean.data.timeline import Ticks

# One batch in the step, the next on its way to the device, and one for validation.
_BATCHES_IN_USE = 3
_MOST_BATCHES_AHEAD = 4


class ShuffledStarts(Sequence[Starts]):
    """Batch after batch, each start once in every epoch. Any batch can be had without those before it."""

    def __init__(self, starts: Int[np.ndarray, "start"], batch: int, batches: int, seed: int) -> None:
        self._stream = grain.MapDataset.source(starts).shuffle(seed).repeat()
        self._batch, self._batches = batch, batches

    def __len__(self) -> int:
        return self._batches

    def __getitem__(self, step: int) -> Starts:  # type: ignore[override]
        return np.array([self._stream[step * self._batch + sample] for sample in range(self._batch)])


class OwnPortions(Sequence[Starts]):
    """Each batch in `portions` of `size`, and of each portion only the samples that one host reads.

    Where a batch does not fill its portions, its first samples come again.
    """

    def __init__(self, batches: Sequence[Starts], portions: int, size: int, own: slice) -> None:
        self._batches, self._shape, self._own = batches, (portions, size), own

    def __len__(self) -> int:
        return len(self._batches) * self._shape[0]

    def __getitem__(self, index: int) -> Starts:  # type: ignore[override]
        batch, portion = divmod(index, self._shape[0])
        return np.resize(self._batches[batch], self._shape)[portion, self._own]

    def shares(self, batch: int) -> Float[np.ndarray, "portion own"]:
        """Each sample's share of the mean over a batch of that size: none for one that comes again."""
        counts = np.arange(np.prod(self._shape)).reshape(self._shape) < batch
        return (counts / batch).astype(np.float32)[:, self._own]


class SideBySide(Sequence[Starts]):
    """Two batches read as one."""

    def __init__(self, first: Sequence[Starts], second: Sequence[Starts]) -> None:
        self._parts = first, second

    def __len__(self) -> int:
        return len(self._parts[0])

    def __getitem__(self, index: int) -> Starts:  # type: ignore[override]
        return np.concatenate([part[index] for part in self._parts])


class Loader:
    def __init__(self, sampler: Sampler, settings: LoaderSettings, ticks: Ticks) -> None:
        """`ticks` are all the frames that its batches can touch."""
        self.sampler, self.settings = sampler, settings
        record = sampler.record
        variables = record.channels.of("state", "output", "forcing")
        size = len(ticks) * record.frame_bytes(variables) * (2 if sampler.parent else 1)
        self.budget = settings.memory_gb * 1e9
        self.holds_record = not settings.workers and 2 * size + record.scratch_bytes(size) <= self.budget
        if self.holds_record:
            self.budget -= size
            record.hold(variables, ticks)
            if sampler.parent:
                sampler.parent.hold(record.channels.of("state"), ticks)

    def batches(self, starts: Sequence[Starts], steps: int, first: int = 0) -> Generator[Batch, None, None]:
        if first >= len(starts):
            return
        sampler, workers = self.sampler, self.settings.workers
        size = len(starts[first]) * sampler.sample_bytes(steps)
        scratch = 0 if self.holds_record else sampler.record.scratch_bytes(size)
        room = int((self.budget - _BATCHES_IN_USE * size) // (size + scratch))
        ahead = int(np.clip(room, 0, _MOST_BATCHES_AHEAD))
        dataset = grain.MapDataset.source(starts)[first:].map(lambda batch: sampler.batch(batch, steps))
        # A worker holds the batch that it reads, and a copy of the one that it has passed on.
        if (workers := min(workers, room // 2)) > 0:
            options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=1)
            stream = dataset.to_iter_dataset(grain.ReadOptions(0, 0)).mp_prefetch(options, _outlive_termination)
        else:
            stream = dataset.to_iter_dataset(grain.ReadOptions(min(ahead, 1) if self.holds_record else ahead, ahead))
        with closing(iter(stream)) as iterator:
            yield from iterator


def _outlive_termination(*_: int) -> None:
    """A scheduler signals every process of a job. Training ends its workers itself, once it has saved."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
