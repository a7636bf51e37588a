"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import timedelta

import jax
import numpy as np
from jaxtyping import Array

from graphcast_ocean.console import log, progress_bar
from graphcast_ocean.errors import UserError
from graphcast_ocean.networks.architecture import Weights
from graphcast_ocean.parallel.cluster import is_leader, termination_request, wait_for_all
from graphcast_ocean.parallel.costs import product_flops
from graphcast_ocean.parallel.hardware import GIB, peak_memory
from graphcast_ocean.training.feed import Delivery, Feed
from graphcast_ocean.training.journal import Journal
from graphcast_ocean.training.learner import Learner
from graphcast_ocean.training.settings import Stage
from graphcast_ocean.training.steps import (
    Outcome,
    Total,
    TrainingState,
    portion_loss,
)

_PROFILED_STEPS = 3


@dataclass
class _Interval:
    """The steps since the last line of the log."""

    outcomes: list[Outcome] = field(default_factory=list)
    began: float = field(default_factory=time.perf_counter)
    waited: float = 0.0
    flops: float = 0.0

    def summary(self, batch: int) -> dict[str, float]:
        elapsed = time.perf_counter() - self.began
        return {
            "loss": float(np.mean([outcome.loss for outcome in self.outcomes], dtype=float)),
            "gradient_norm": float(np.mean([outcome.gradient_norm for outcome in self.outcomes], dtype=float)),
            "seconds": elapsed,
            "samples_per_second": len(self.outcomes) * batch / elapsed,
            "flops_per_second": self.flops / elapsed,
            "peak_memory_gib": peak_memory() / GIB,
            "data_wait": self.waited / elapsed,
        }


@dataclass
class Trainer:
    learner: Learner
    feed: Feed
    journal: Journal
    profile: bool = False
    _interval: _Interval = field(default_factory=_Interval)
    _saved_at: float = field(default_factory=time.monotonic)
    _flops: dict[Stage, int] = field(default_factory=dict)
    """Of one portion."""

    def run(self, weights: Weights) -> None:
        """From `weights`, or from the folder's latest checkpoint if it has one."""
        layout, steps = self.feed.layout, self.feed.schedule.steps
        wait_for_all()
        state, total = self.learner.begin(layout.place(weights, layout.weight_specs(weights)))
        with termination_request() as terminated, self.journal.opened() as journal:
            if journal.saved_step:
                state = journal.restore(state)
                log.info(f"Resuming {journal.folder} at step {journal.saved_step:,} of {steps:,}.")
            elif not steps:
                journal.offer(state, None)
            self._train(state, total, terminated)
        if journal.saved_step < steps:
            log.warning(f"Stopped by SIGTERM at step {journal.saved_step:,}, which is saved. The same command resumes.")
            raise SystemExit(128 + signal.SIGTERM)

    def _train(self, state: TrainingState, total: Total, terminated: threading.Event) -> None:
        schedule, done, began = self.feed.schedule, self.journal.saved_step, time.monotonic()
        # The first step compiles, so it is traced only if there is no other.
        first_profiled = min(done + 2, schedule.steps) if self.profile and is_leader() else -math.inf
        with progress_bar() as bar, closing(self.feed.training(done)) as deliveries, ExitStack() as profiling:
            task = bar.add_task("Training", total=schedule.steps, completed=done)
            upcoming, self._interval = next(deliveries, None), _Interval()
            for step in range(done + 1, schedule.steps + 1):
                assert upcoming is not None
                if step == first_profiled:
                    profiling.enter_context(jax.profiler.trace(self.journal.folder.path / "profile"))
                notes = {"learning_rate": upcoming.rate, "rollout": upcoming.stage.rollout}
                with jax.profiler.StepTraceAnnotation("step", step_num=step):
                    state, total, upcoming = self._step(state, total, upcoming, deliveries, terminated)
                if step == first_profiled + _PROFILED_STEPS - 1:
                    profiling.close()
                stops, is_due = self._interval.outcomes[-1].requests
                line = self._record(step, state, notes, saves=stops or is_due)
                bar.update(task, completed=step, description=f"Training, loss {line['loss']:.4g}" if line else None)
                if schedule.validates_at(step):
                    left = (time.monotonic() - began) / (step - done) * (schedule.steps - step)
                    log.info(_describe(step, schedule.steps, line, left))
                if stops:
                    return

    def _step(
        self,
        state: TrainingState,
        total: Total,
        delivery: Delivery,
        deliveries: Iterator[Delivery],
        terminated: threading.Event,
    ) -> tuple[TrainingState, Total, Delivery | None]:
        """Each portion is fetched and sent while the devices work on the one before."""
        while True:
            stage, portion = delivery.stage, delivery.portion
            if stage not in self._flops:
                self._flops[stage] = product_flops(self.learner.trace(stage, state, total, portion).jaxpr.jaxpr)
            self._interval.flops += self._flops[stage]
            state, total = self.learner.take(stage, state, total, portion, delivery.rate)
            if delivery.ends_batch:
                break
            following = self._fetch_behind(deliveries, total.loss)
            assert following is not None
            delivery = following
        # Clocks and signals differ between hosts, so they only make requests, on which all then act at the same step.
        is_due = time.monotonic() - self._saved_at >= 60 * self.feed.schedule.checkpoint_minutes
        state, total, outcome = self.learner.update(state, total, delivery.rate, (terminated.is_set(), is_due))
        following = self._fetch_behind(deliveries, outcome.loss)
        self._interval.outcomes.append(jax.device_get(outcome))
        return state, total, following

    def _fetch_behind(self, deliveries: Iterator[Delivery], running: Array) -> Delivery | None:
        """Also counts the seconds for which the devices stand idle for want of it."""
        with ThreadPoolExecutor(1) as watcher:
            finished = watcher.submit(lambda: (running.block_until_ready(), time.perf_counter())[1])
            upcoming = next(deliveries, None)
            self._interval.waited += max(0.0, time.perf_counter() - finished.result())
        return upcoming

    def _record(self, step: int, state: TrainingState, notes: dict[str, float], saves: bool) -> dict[str, float]:
        """Validates, logs and saves where the step calls for it. Returns the line logged, if any."""
        schedule, journal, outcome = self.feed.schedule, self.journal, self._interval.outcomes[-1]
        if not (np.isfinite([outcome.loss, outcome.gradient_norm]).all() and outcome.weights_are_finite):
            kept = f"The checkpoint of step {journal.saved_step} is kept." if journal.saved_step else ""
            raise UserError(
                f"The loss, its gradient or the weights are not finite at step {step}. {kept}\n"
                "Start a new run with a lower training.learning_rate, or look for extreme values in the data."
            )
        validates = schedule.validates_at(step)
        if not (saves or validates or step % schedule.log_every == 0 or step == 1):
            return {}
        line = self._interval.summary(schedule.batch) | notes
        if validates:
            if len(self.feed.validation_starts):
                line["validation_loss"] = self._validation_loss(state.kept_weights, step)
            journal.offer(state, line.get("validation_loss"))
        journal.log(step, line)
        if saves or validates:
            journal.save(step, state, line.get("validation_loss"))
            self._saved_at = time.monotonic()
        self._interval = _Interval()
        return line

    def _validation_loss(self, weights: Weights, step: int) -> float:
        parts: list[Array] = []
        architecture, objective = self.learner.architecture, self.learner.objective.for_validation()
        for portion in self.feed.validation():
            # One portion is read while another is scored, and no more pile up on the devices.
            jax.block_until_ready(parts[-1:])
            parts.append(portion_loss(architecture, weights, objective, portion))
        if not math.isfinite(loss := sum(map(float, parts))):
            raise UserError(f"The validation loss is not finite at step {step}. Lower training.learning_rate.")
        return loss


def _describe(step: int, steps: int, line: dict[str, float], seconds_left: float) -> str:
    validation = f", validation {line['validation_loss']:.4g}" if "validation_loss" in line else ""
    left = f", {timedelta(seconds=round(seconds_left))} left" if step < steps else ""
    return (
        f"Step {step:,} of {steps:,}: loss {line['loss']:.4g}{validation}; {line['samples_per_second']:.3g} samples/s, "
        f"{line['flops_per_second'] / 1e9:,.0f} GFLOP/s, peak {line['peak_memory_gib']:.3g} GiB, "
        f"waited {line['data_wait']:.0%} for data{left}"
    )
