"""The `[training]` table."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from graphcast_ocean.plugins import built_in_or_foreign, is_foreign
from graphcast_ocean.settings import Location, Names, Settings

LOSSES = ("mse", "l1", "huber", "l1_l2", "exloss", "dwmse", "crps")
Share = Annotated[float, Field(gt=0, le=1)]


class Stage(Settings):
    steps: NonNegativeInt
    """Scaled with those of the other stages, if `training.steps` or `training.minutes` is given."""
    rollout: PositiveInt = 1
    """The steps of the model in each sample."""
    task: Literal["forecast", "autoencoder", "denoising", "masked"] = "forecast"
    """The others pretrain: they rebuild the last frame without skip connections, from noise, or with channels
    hidden."""
    supervise: Literal["all", "last", "discounted"] = "all"
    """The steps of a rollout that count in the loss."""
    discount: Share = 0.9
    """With `discounted`, each step's weight over that of the one before."""
    scheduled_sampling: bool = False
    """Feed back a blend of prediction and truth, in which the truth's share falls from 0.9 to 0 over the stage."""
    cut_every: PositiveInt | None = None
    """No gradient passes back through more steps than this."""
    deterministic: bool = False
    """Train a network that has noise without it, on one member. The loss `crps` is then the absolute error."""
    corruption: Share | None = None
    """The noise of `denoising`, in units of each channel's spread, or the share that `masked` hides. Default: 0.1 and
    0.5."""
    learning_rate: PositiveFloat | None = None
    """A constant rate. Stages of one task that have none share one warm-up and cosine decay."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        changed = {key for key, declared in type(self).model_fields.items() if getattr(self, key) != declared.default}
        needs = {
            "rollout": (self.task == "forecast", 'task = "forecast"'),
            "discount": (self.supervise == "discounted", 'supervise = "discounted"'),
            "corruption": (self.task in ("denoising", "masked"), 'task = "denoising" or "masked"'),
            **dict.fromkeys(("supervise", "scheduled_sampling", "cut_every"), (self.rollout > 1, "a rollout above 1")),
        }
        for key, (is_met, condition) in needs.items():
            if key in changed and not is_met:
                raise ValueError(f"{key} needs {condition}")
        return self


class Extremes(Settings):
    """Which points of a field are extreme, for the losses `exloss` and `dwmse`."""

    by: Literal["value", "anomaly"] | None = None
    """`anomaly` needs a seasonal normalisation. Default: `anomaly` where there is one, else `value`."""
    fraction: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    """Of the wet points, at the top and again at the bottom."""


class ReweightingSettings(Settings):
    """The weight network of the loss `dwmse`."""

    branches: Literal["both", "loss", "fields"] = "both"
    """What it reads: the loss map, the fields, or both."""
    mix: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The share γ of the loss map's branch, where there are both."""
    strength: Share = 0.05
    """The share of the loss that it distributes. The rest stays evenly spread."""
    width: Annotated[int, Field(ge=4, multiple_of=4)] = 16
    """Of its layers."""
    learning_rate: PositiveFloat = 1e-3
    """Of its own Adam."""


class TrainingSettings(Settings):
    steps: NonNegativeInt | None = None
    """If `stages` are given too, they are scaled to this total. Default: minutes' worth on a CPU, and at most 40
    epochs."""
    minutes: PositiveFloat | None = None
    """In place of `steps`: as many as take this long, by a timing made before the first. Compilation and validation
    come on top."""
    stages: Annotated[tuple[Stage, ...], Field(min_length=1)] | None = None
    """What to train on, in order. Default: one stage of single steps."""
    batch: PositiveInt | None = None
    """Over all devices. Default: up to 4 on a CPU and 16 on accelerators, and at least one for each."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Of the initial weights, the order of samples and all noise."""
    loss: Annotated[str, built_in_or_foreign(LOSSES)] | None = None
    """`mse`, `l1`, `huber`, `l1_l2`, `exloss`, `dwmse`, `crps`, or an import path. Default: `crps` for a network with
    noise, else `mse`."""
    area_weights: bool = True
    """Weigh each cell by its area."""
    members: Annotated[int, Field(ge=2)] | None = None
    """Forecasts of each sample, for a network with noise. Default: 2."""
    extremes: Extremes = Extremes()
    """Which points are extreme, for `exloss` and `dwmse`."""
    dwmse: ReweightingSettings = ReweightingSettings()
    """The weight network of that loss."""
    noise: Literal["gaussian", "perlin"] | None = None
    """Added to the input frames."""
    noise_scale: PositiveFloat = 0.1
    """In units of each variable's typical change in one step."""
    optimiser: Literal["adamw", "muon"] | None = None
    """Muon takes the hidden matrices and leaves the rest to Adam. Default: `muon` for `lean` and `graphcast`, else
    `adamw`; with `init`, that run's."""
    learning_rate: PositiveFloat | None = None
    """The peak. Default: 0.001 at width 512, up to 0.006 when narrower; a thirtieth of that with `init`."""
    warmup: NonNegativeInt | None = None
    """In steps. Default: 5% of all, and at most 1,000."""
    weight_decay: NonNegativeFloat = 0.1
    """Of the matrices."""
    clip_norm: PositiveFloat = 32.0
    """The largest norm of a gradient."""
    average: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The decay of a moving average of the weights, such as 0.999. It is the average that is validated and kept."""
    validate_every: PositiveInt | None = None
    """In steps. Default: 10% of all, from 20 to 2,000."""
    validation_samples: PositiveInt | None = None
    """At most this many, evenly spread over the validation period. Default: 128."""
    checkpoint_minutes: NonNegativeFloat = 10.0
    """Between checkpoints, besides the one at each validation."""
    log_every: PositiveInt | None = None
    """In steps. Default: 1% of all, and at most 50."""
    init: Location | None = None
    """A run to start from."""
    freeze: Names = ()
    """Parts of that run's network that do not change, such as `layers` or `embed_*`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        tasks = [stage.task for stage in self.stages or ()]
        rules = {
            "give steps or minutes, not both": self.minutes and self.steps is not None,
            "freeze needs init, a run whose weights are worth keeping": self.freeze and not self.init,
            'dwmse needs loss = "dwmse"': self.dwmse != ReweightingSettings() and self.loss != "dwmse",
            'extremes needs loss = "exloss" or "dwmse"': self.extremes != Extremes() and not self.seeks_extremes,
            "noise_scale needs noise": self.noise_scale != 0.1 and not self.noise,
            "pretraining stages must be followed by a forecasting one": tasks and tasks[-1] != "forecast",
            f'loss = "{self.loss}" cannot pretrain. Do that in a run of its own, and name it as init': (
                self.loss in ("dwmse", "crps") and set(tasks) - {"forecast"}
            ),
        }
        if broken := [rule for rule, is_broken in rules.items() if is_broken]:
            raise ValueError(broken[0])
        return self

    @property
    def seeks_extremes(self) -> bool:
        return self.loss in ("exloss", "dwmse")

    @property
    def needs_whole_fields(self) -> str | None:
        """The setting under which a sample cannot be partitioned, if there is one."""
        return f'training.loss = "{self.loss}"' if self.seeks_extremes or is_foreign(self.loss) else None
