"""How long a run trains, in what stages, with every default chosen."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np

from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.policy import Workload
from graphcast_ocean.training.experiment import Stage, TrainingSettings

# About three minutes on two cores, and a few hours on one accelerator.
_CPU_FLOPS, _ACCELERATOR_FLOPS = 1.5e13, 1e18
_MOST_EPOCHS = 40
# On a tiny grid the time of a step is overhead, which its arithmetic does not show.
_MOST_CPU_STEPS = 5000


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

    def validates_at(self, step: int) -> bool:
        return step % self.validate_every == 0 or step == self.steps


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
    # The published rate, and more for narrow networks, whose weights are larger.
    rate = 1e-3 * min(3, np.sqrt(512 / sample.width))
    return settings.with_defaults(
        batch=batch,
        learning_rate=float(f"{rate / 30 if settings.init else rate:.2g}"),
        warmup=min(1000, steps // 20),
        validate_every=int(np.clip(steps // 10, 20, 2000)),
        validation_samples=128,
        log_every=int(np.clip(steps // 100, 1, 50)),
    ).replace(steps=steps, stages=_scaled(settings.stages or (Stage(rollout=1, steps=1),), steps))


def _scaled(stages: tuple[Stage, ...], steps: int) -> tuple[Stage, ...]:
    """Stages that are left with no step are dropped."""
    total = max(1, sum(stage.steps for stage in stages))
    ends = [round(end * steps / total) for end in accumulate(stage.steps for stage in stages)]
    scaled = [stage.replace(steps=end - start) for stage, start, end in zip(stages, [0, *ends], ends, strict=False)]
    return tuple(stage for stage in scaled if stage.steps) or (Stage(rollout=1, steps=steps),)
