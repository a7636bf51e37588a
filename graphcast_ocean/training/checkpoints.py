"""Asynchronous checkpoints. The latest and the best are kept."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from graphcast_ocean.errors import UserError
from graphcast_ocean.networks.architecture import Weights


class TrainingState(NamedTuple):
    weights: Weights
    optimiser: Any


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve() / "checkpoints"
        best = policies.BestN(get_metric_fn=_merit, n=1, keep_checkpoints_without_metrics=False)
        options = ocp.CheckpointManagerOptions(
            best_fn=_merit,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(n=1), best]),
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(self.folder, options=options)

    def save(self, step: int, state: TrainingState, validation_loss: float | None, best_loss: float) -> None:
        arrays = {str(number): leaf for number, leaf in enumerate(jax.tree.leaves(state))}
        progress = {"best_loss": best_loss if math.isfinite(best_loss) else None}
        items = ocp.args.Composite(state=ocp.args.StandardSave(arrays), progress=ocp.args.JsonSave(progress))
        self._manager.save(step, args=items, metrics={"validation_loss": validation_loss}, force=True)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def restore(self, like: TrainingState) -> tuple[TrainingState, float]:
        """The latest state, and the best validation loss up to it."""
        leaves, structure = jax.tree.flatten(like)
        target = {str(number): ocp.utils.to_shape_dtype_struct(leaf) for number, leaf in enumerate(leaves)}
        items = ocp.args.Composite(state=ocp.args.StandardRestore(target), progress=ocp.args.JsonRestore())
        try:
            stored = self._manager.restore(self.latest_step, args=items)
        except Exception as error:  # Orbax passes on whatever its storage layer raises.
            raise UserError(
                f"The checkpoint {self.folder / str(self.latest_step)} is damaged ({type(error).__name__}).\n"
                "Move it away to resume from the one before it."
            ) from error
        best = stored["progress"]["best_loss"]
        return jax.tree.unflatten(
            structure, [stored["state"][key] for key in target]
        ), math.inf if best is None else best

    def close(self) -> None:
        """Waits for the last save."""
        self._manager.close()


def _merit(metrics: Any) -> float:
    return -math.inf if metrics["validation_loss"] is None else -metrics["validation_loss"]
