"""The optimiser and its learning rate at each step."""

import math
from collections.abc import Sequence

import optax

from graphcast_ocean.networks.architecture import Weights
from graphcast_ocean.training.experiment import Stage, TrainingSettings


def make_optimiser(settings: TrainingSettings) -> optax.GradientTransformation:
    """At a learning rate of 1. The step multiplies by the real one, so a schedule is never compiled in."""
    clip = optax.clip_by_global_norm(settings.clip_norm)
    if settings.optimiser == "adamw":
        return optax.chain(clip, optax.adamw(1.0, 0.9, 0.95, weight_decay=settings.weight_decay, mask=_matrices))

    def hidden_matrices(weights: Weights) -> dict[str, optax.contrib.MuonDimensionNumbers | None]:
        shape = optax.contrib.MuonDimensionNumbers(reduction_axis=-2, output_axis=-1)
        return {name: shape if _is_hidden(name) else None for name in weights}

    # With updates of AdamW's size, both optimisers take the same learning rates.
    muon = optax.contrib.muon(
        1.0,
        weight_decay=settings.weight_decay,
        adam_b2=0.95,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=hidden_matrices,
    )
    return optax.chain(clip, muon)


def _is_matrix(name: str) -> bool:
    return ".first." in name or name.endswith(".second")


def _matrices(weights: Weights) -> dict[str, bool]:
    return {name: _is_matrix(name) for name in weights}


def _is_hidden(name: str) -> bool:
    """Muon suits matrices between hidden layers, not those that read features or write outputs."""
    return _is_matrix(name) and name != "output.second" and not ("embed" in name and ".first." in name)


def learning_rate(stages: Sequence[Stage], peak: float, warmup: int, stage: int, step: int) -> float:
    """At `step` of stage number `stage`. Stages with no rate of their own share one warm-up and cosine decay."""
    if own := stages[stage].learning_rate:
        return own
    shared = [0 if other.learning_rate else other.steps for other in stages]
    step += sum(shared[:stage])
    if step < warmup:
        return peak * (step + 1) / warmup
    return peak * (1 + math.cos(math.pi * (step - warmup) / (sum(shared) - warmup))) / 2
