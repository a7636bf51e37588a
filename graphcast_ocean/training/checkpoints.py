"""Checkpoints, written in the background. The latest and the best are kept.

They hold whole arrays and only the leader touches them, so a run resumes on any number of devices and hosts.
"""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from graphcast_ocean.errors import UserError
from graphcast_ocean.files import has_room
from graphcast_ocean.training.folder import RunFolder
from graphcast_ocean.training.steps import TrainingState

_METADATA_BYTES = 500_000


class Checkpoints:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.folder = run, run.path.resolve() / "checkpoints"
        self.folder.mkdir(exist_ok=True)
        best = policies.BestN(get_metric_fn=_merit, n=1, keep_checkpoints_without_metrics=False)
        options = ocp.CheckpointManagerOptions(
            best_fn=_merit,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(n=1), best]),
            cleanup_tmp_directories=True,
            create=False,
            enable_async_checkpointing=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        self._manager = ocp.CheckpointManager(self.folder, options=options)
        self._writer = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        self.latest_step = self._manager.latest_step()

    def save(self, step: int, state: TrainingState, validation_loss: float | None, best_loss: float) -> None:
        """`state` is on the host."""
        arrays = {str(number): leaf for number, leaf in enumerate(jax.tree.leaves(state))}
        progress = {"best_loss": best_loss if math.isfinite(best_loss) else None}
        items = ocp.args.Composite(state=ocp.args.StandardSave(arrays), progress=ocp.args.JsonSave(progress))

        def write() -> None:
            # If Orbax finds that out itself, each array that is still on its way prints a traceback.
            if not has_room(self.folder, size := sum(leaf.nbytes for leaf in arrays.values()) + _METADATA_BYTES):
                raise OSError(f"the disk is full, and it needs {size / 1e6:,.1f} MB.")
            self._manager.save(step, args=items, metrics={"validation_loss": validation_loss}, force=True)
            self.run.publish()

        self._wait()
        self._pending, self.latest_step = self._writer.submit(write), step

    def restore(self, like: TrainingState) -> tuple[TrainingState, float]:
        """The latest state, on the host as `like` is, and the best validation loss up to it."""
        leaves, structure = jax.tree.flatten(like)
        target = {str(number): leaf for number, leaf in enumerate(leaves)}
        items = ocp.args.Composite(state=ocp.args.StandardRestore(target), progress=ocp.args.JsonRestore())
        try:
            stored = self._manager.restore(self.latest_step, args=items)
        except Exception as error:  # Orbax passes on whatever its storage layer raises.
            raise UserError(
                f"The checkpoint {self.run}/checkpoints/{self.latest_step} is damaged ({type(error).__name__}).\n"
                "Move it away to resume from the one before it."
            ) from error
        best, state = stored["progress"]["best_loss"], [stored["state"][key] for key in target]
        return jax.tree.unflatten(structure, state), math.inf if best is None else best

    def close(self) -> None:
        with self._writer:
            self._wait()
        self._manager.close()

    def _wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending and (error := pending.exception()):
            if isinstance(error, UserError):
                raise error
            raise UserError(
                f"Cannot write the checkpoint of step {self.latest_step} to {self.run}: {str(error)[:200]}\n"
                "Earlier checkpoints are kept, and the same command resumes from the last of them."
            ) from error


def _merit(metrics: Any) -> float:
    return -math.inf if metrics["validation_loss"] is None else -metrics["validation_loss"]
