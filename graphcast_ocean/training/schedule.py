"""How long a run trains, in what stages, with every default chosen."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np

from graphcast_ocean.errors import UserError
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.policy import Workload
from graphcast_ocean.training.settings import Stage, TrainingSettings

# About three minutes on two cores, and a few hours on one accelerator.
_CPU_FLOPS, _ACCELERATOR_FLOPS = 1.5e13, 1e18
_MOST_EPOCHS = 40
# On a tiny grid the time of a step is overhead, which its arithmetic does not show.
_MOST_CPU_STEPS = 5000
_FIRST_TRUTH_SHARE = 0.9
_SINGLE_STEPS = (Stage(steps=1),)


@dataclass(frozen=True)
class Schedule:
    stages: tuple[Stage, ...]
    batch: int
    seed: int
    learning_rate: float
    warmup: int
    validate_every: int
    log_every: int
    checkpoint_minutes: float

    @classmethod
    def of(cls, resolved: TrainingSettings) -> Self:
        values: dict[str, Any] = {name: getattr(resolved, name) for name in cls.__dataclass_fields__}
        return cls(**values)

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def longest_rollout(self) -> int:
        """Validation always uses this length, so that its losses compare across stages."""
        return max(stage.rollout for stage in self.stages)

    def rate(self, number: int, step: int) -> float:
        """At `step` of that stage. Stages of one task that have no rate share one warm-up and cosine decay."""
        stage = self.stages[number]
        if stage.learning_rate:
            return stage.learning_rate
        shared = [other.steps if other.task == stage.task and not other.learning_rate else 0 for other in self.stages]
        step += sum(shared[:number])
        if step < self.warmup:
            return self.learning_rate * (step + 1) / self.warmup
        return self.learning_rate * (1 + math.cos(math.pi * (step - self.warmup) / (sum(shared) - self.warmup))) / 2

    def validates_at(self, step: int) -> bool:
        return step % self.validate_every == 0 or step == self.steps


def truth_share(stage: Stage, step: int) -> float:
    return _FIRST_TRUTH_SHARE * (1 - step / max(1, stage.steps - 1)) if stage.scheduled_sampling else 0.0


def resolve_training(settings: TrainingSettings, sample: Workload, frames: int, hardware: Hardware) -> TrainingSettings:
    """`sample` is the work of one sample and one step, and `frames` the length of the training period."""
    on_cpu = not hardware.accelerated
    batch = int(np.clip(min((2e5 if on_cpu else 4e6) // sample.points, frames), 1, 4 if on_cpu else 16))
    affordable = (_CPU_FLOPS if on_cpu else _ACCELERATOR_FLOPS) / (4 * sample.forward_flops)
    # Further accelerators take further samples, in the same time.
    devices = 1 if on_cpu else len(hardware.devices)
    batch = settings.batch or batch + -batch % devices
    affordable = min(affordable / batch, _MOST_CPU_STEPS) if on_cpu else affordable * devices / batch
    steps = max(20, int(min(affordable, max(200, _MOST_EPOCHS * frames / batch))))
    if settings.steps is not None or settings.stages:
        steps = sum(stage.steps for stage in settings.stages or ()) if settings.steps is None else settings.steps
    # The published rate at width 512 and the measured one at width 32, with a power law between them.
    rate = 1e-3 * min(6, (512 / sample.width) ** 0.65) / (30 if settings.init else 1)
    # A UNet's deep matrices are so large that orthogonalising them adds half to the time of a step.
    settings = settings.with_defaults(optimiser="muon" if sample.mesh_edges else "adamw")
    settings = settings.with_defaults(batch=batch, learning_rate=float(f"{rate:.2g}"), validation_samples=128)
    # Its steps, and what follows from them, wait for a timing.
    if settings.minutes:
        return settings.replace(stages=_scaled(settings.stages or _SINGLE_STEPS, max(1, steps)))
    return with_steps(settings, steps)


def with_steps(settings: TrainingSettings, steps: int) -> TrainingSettings:
    return settings.with_defaults(
        warmup=min(1000, steps // 20),
        validate_every=int(np.clip(steps // 10, 20, 2000)),
        log_every=int(np.clip(steps // 100, 1, 50)),
    ).replace(steps=steps, minutes=None, stages=_scaled(settings.stages or _SINGLE_STEPS, steps))


def _scaled(stages: tuple[Stage, ...], steps: int) -> tuple[Stage, ...]:
    """Stages that are left with no step are dropped, but the last always forecasts."""
    total = max(1, sum(stage.steps for stage in stages))
    ends = [round(end * steps / total) for end in accumulate(stage.steps for stage in stages)]
    scaled = [stage.replace(steps=end - start) for stage, start, end in zip(stages, [0, *ends], ends, strict=False)]
    kept = tuple(stage for stage in scaled if stage.steps) or (Stage(steps=steps),)
    if kept[-1].deterministic:
        raise UserError(f"Of {steps:,} steps, none is left for a stage with noise. Lengthen the last stage.")
    return kept if kept[-1].task == "forecast" else (*kept, Stage(steps=0))
