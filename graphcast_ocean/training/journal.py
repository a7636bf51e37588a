"""All that a job writes while it trains. Every process makes the same calls, and only the leader's take effect."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
from jax.experimental import multihost_utils

from graphcast_ocean.model.run import Run, save_weights
from graphcast_ocean.parallel.cluster import is_leader, on_leader
from graphcast_ocean.parallel.layout import Layout
from graphcast_ocean.training.checkpoints import Checkpoints
from graphcast_ocean.training.folder import RunFolder
from graphcast_ocean.training.metrics import MetricsLog
from graphcast_ocean.training.steps import TrainingState
from graphcast_ocean.training.weight_maps import save_weight_maps


@dataclass
class Journal:
    folder: RunFolder
    layout: Layout
    run: Run
    saved_step: int = 0
    best_loss: float = math.inf
    _checkpoints: Checkpoints | None = None
    _metrics: MetricsLog | None = None

    @contextmanager
    def opened(self) -> Iterator[Self]:
        def open_files() -> int:
            self._checkpoints = Checkpoints(self.folder)
            step = self._checkpoints.latest_step or 0
            self._metrics = stack.enter_context(closing(MetricsLog(self.folder.path, step)))
            stack.enter_context(closing(self._checkpoints))
            return step

        def close_files() -> None:
            stack.close()
            self.folder.publish()

        with ExitStack() as stack:
            self.saved_step = on_leader(open_files)
            yield self
            # Nobody goes on to open the run before its last checkpoint is written.
            on_leader(close_files)

    def restore(self, like: TrainingState) -> TrainingState:
        state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)

        def read() -> float:
            nonlocal state
            assert self._checkpoints
            state, best_loss = self._checkpoints.restore(state)
            return best_loss

        self.best_loss = on_leader(read)
        if self.layout.mesh.is_multi_process:
            state = multihost_utils.broadcast_one_to_all(state)
        return self.layout.place(state, self.layout.weight_specs(state))

    def log(self, step: int, line: dict[str, float]) -> None:
        if self._metrics:
            self._metrics.write(step, line)

    def offer(self, state: TrainingState, validation_loss: float | None) -> None:
        """Its weights become the run's if they are the best so far, or if nothing is there to judge them by."""
        if validation_loss is None or validation_loss < self.best_loss:
            self.best_loss = math.inf if validation_loss is None else validation_loss
            weights, reweighting = self.layout.fetch((state.kept_weights, state.reweighting))
            if is_leader():
                save_weights(self.folder.path, weights)
                if reweighting:
                    save_weight_maps(self.folder.path, self.run, reweighting.mean_map)

    def save(self, step: int, state: TrainingState, validation_loss: float | None) -> None:
        whole, self.saved_step = self.layout.fetch(state), step
        if self._checkpoints:
            self._checkpoints.save(step, whole, validation_loss, self.best_loss)
