"""The training loop."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from graphcast_ocean.console import log, progress_bar
from graphcast_ocean.data.loader import Loader, ShuffledStarts
from graphcast_ocean.data.samples import Batch, Sampler, Starts
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.run import save_weights
from graphcast_ocean.networks.architecture import Architecture, Weights
from graphcast_ocean.training.checkpoints import Checkpoints, TrainingState
from graphcast_ocean.training.metrics import MetricsLog
from graphcast_ocean.training.objective import Objective
from graphcast_ocean.training.optimiser import learning_rate
from graphcast_ocean.training.schedule import Schedule


def update(
    architecture: Architecture,
    optimiser: optax.GradientTransformation,
    state: TrainingState,
    objective: Objective,
    batch: Batch,
    rate: float,
) -> tuple[TrainingState, Float[Array, "2"]]:
    """One step. Also returns the loss and the gradient's norm."""
    loss, gradient = jax.value_and_grad(lambda w: sample_losses(architecture, w, objective, batch).mean())(
        state.weights
    )
    direction, optimiser_state = optimiser.update(gradient, state.optimiser, state.weights)
    weights = jax.tree.map(lambda weight, change: weight + rate * change, state.weights, direction)
    return TrainingState(weights, optimiser_state), jax.numpy.stack([loss, optax.tree.norm(gradient)])


@partial(jax.jit, static_argnums=0)
def sample_losses(
    architecture: Architecture, weights: Weights, objective: Objective, batch: Batch
) -> Float[Array, "batch"]:
    return objective.sample_losses(architecture.network(weights), batch)


def validation_loss(
    losses: Callable[[Batch], Array], sampler: Sampler, starts: Starts, size: int, rollout: int
) -> float:
    """Every sample counts once: those that fill up the last batch are left out."""
    batches = np.resize(starts, (-(-len(starts) // size), size))
    found = [np.asarray(losses(sampler.batch(batch, rollout))) for batch in batches]
    return float(np.concatenate(found)[: len(starts)].mean(dtype=np.float64))


@dataclass
class _Interval:
    """The steps since the last line of the log."""

    results: list[Float[Array, "2"]] = field(default_factory=list)
    began: float = field(default_factory=time.perf_counter)
    waited: float = 0.0

    def summary(self, batch: int) -> dict[str, float]:
        loss, norm = np.array(jax.device_get(self.results), float).mean(axis=0).tolist()
        elapsed = time.perf_counter() - self.began
        speed = len(self.results) * batch / elapsed
        return {
            "loss": loss,
            "gradient_norm": norm,
            "samples_per_second": speed,
            "data_wait": self.waited / elapsed,
        }


@dataclass
class Trainer:
    folder: Path
    schedule: Schedule
    architecture: Architecture
    optimiser: optax.GradientTransformation
    objective: Objective
    loader: Loader
    training_starts: list[Starts]
    """For each stage."""
    validation_starts: Starts

    def run(self, weights: Weights) -> None:
        """From `weights`, or from the folder's latest checkpoint if it has one."""
        with ExitStack() as stack:
            checkpoints = stack.enter_context(closing(Checkpoints(self.folder)))
            state, best, step = TrainingState(weights, jax.jit(self.optimiser.init)(weights)), math.inf, 0
            if checkpoints.latest_step is not None:
                step, (state, best) = checkpoints.latest_step, checkpoints.restore(state)
                log.info(f"Resuming {self.folder} at step {step:,} of {self.schedule.steps:,}.")
            elif not self.schedule.steps:
                save_weights(self.folder, weights)
            metrics = stack.enter_context(closing(MetricsLog(self.folder, step)))
            self._train(state, best, step, checkpoints, metrics)

    def _train(
        self, state: TrainingState, best: float, done: int, checkpoints: Checkpoints, metrics: MetricsLog
    ) -> None:
        schedule = self.schedule
        take_step = jax.jit(partial(update, self.architecture, self.optimiser), donate_argnums=0)
        interval, saved_at, began = _Interval(), time.monotonic(), time.monotonic()
        with progress_bar() as bar, closing(self._batches(done)) as batches:
            task = bar.add_task("Training", total=schedule.steps, completed=done)
            upcoming = next(batches, None)
            for step in range(done + 1, schedule.steps + 1):
                assert upcoming is not None
                batch, rate, rollout = upcoming
                state, result = take_step(state, self.objective, batch, rate)
                interval.results.append(result)
                # The next batch is fetched and sent while the device works on this one.
                upcoming, waited = _fetch_behind(batches, result)
                interval.waited += waited
                self._check_finite(result, step, checkpoints)
                bar.update(task, completed=step)
                validates = schedule.validates_at(step)
                saves = validates or time.monotonic() - saved_at >= 60 * schedule.checkpoint_minutes
                if not (saves or step % schedule.log_every == 0 or step == 1):
                    continue
                line = interval.summary(schedule.batch) | {"learning_rate": rate, "rollout": rollout}
                if saves and not all(np.isfinite(weight).all() for weight in jax.device_get(state.weights).values()):
                    raise UserError(f"The weights are not finite after step {step}. Lower training.learning_rate.")
                if validates:
                    best = self._validate(state.weights, step, best, line)
                    left = (time.monotonic() - began) / (step - done) * (schedule.steps - step)
                    log.info(_describe(step, schedule.steps, line, left))
                metrics.write(step, line)
                bar.update(task, description=f"Training, loss {line['loss']:.4g}")
                if saves:
                    checkpoints.save(step, state, line.get("validation_loss"), best)
                    saved_at = time.monotonic()
                interval = _Interval()

    def _batches(self, done: int) -> Generator[tuple[Batch, float, int], None, None]:
        schedule = self.schedule
        for number, (stage, starts) in enumerate(zip(schedule.stages, self.training_starts, strict=True)):
            order = ShuffledStarts(starts, schedule.batch, stage.steps, (schedule.seed * 1009 + number) % 2**32)
            for step, batch in enumerate(self.loader.batches(order, stage.rollout, done), done):
                rate = learning_rate(schedule.stages, schedule.learning_rate, schedule.warmup, number, step)
                yield jax.device_put(batch), rate, stage.rollout
            done = max(0, done - stage.steps)

    def _check_finite(self, result: Float[Array, "2"], step: int, checkpoints: Checkpoints) -> None:
        if not np.isfinite(np.asarray(result)).all():
            kept = f"The checkpoint of step {checkpoints.latest_step} is kept." if checkpoints.latest_step else ""
            raise UserError(
                f"The loss or its gradient is not finite at step {step}. {kept}\n"
                "Start a new run with a lower training.learning_rate, or look for extreme values in the data."
            )

    def _validate(self, weights: Weights, step: int, best: float, line: dict[str, float]) -> float:
        """Adds the loss to `line`, and publishes the weights if they are the best so far."""
        if not len(self.validation_starts):
            save_weights(self.folder, weights)
            return best
        losses = partial(sample_losses, self.architecture, weights, self.objective)
        loss = validation_loss(
            losses, self.loader.sampler, self.validation_starts, self.schedule.batch, self.schedule.longest_rollout
        )
        if not math.isfinite(loss):
            raise UserError(f"The validation loss is not finite at step {step}. Lower training.learning_rate.")
        line["validation_loss"] = loss
        if loss < best:
            save_weights(self.folder, weights)
        return min(loss, best)


def _fetch_behind(
    batches: Iterator[tuple[Batch, float, int]], running: Array
) -> tuple[tuple[Batch, float, int] | None, float]:
    """The next batch, and for how many seconds the device stood idle for want of it."""
    with ThreadPoolExecutor(1) as watcher:
        finished = watcher.submit(lambda: (running.block_until_ready(), time.perf_counter())[1])
        upcoming = next(batches, None)
        return upcoming, max(0.0, time.perf_counter() - finished.result())


def _describe(step: int, steps: int, line: dict[str, float], seconds_left: float) -> str:
    validation = f", validation {line['validation_loss']:.4g}" if "validation_loss" in line else ""
    left = f", {timedelta(seconds=round(seconds_left))} left" if step < steps else ""
    return (
        f"Step {step:,} of {steps:,}: loss {line['loss']:.4g}{validation}, "
        f"waited {line['data_wait']:.0%} for data{left}"
    )
