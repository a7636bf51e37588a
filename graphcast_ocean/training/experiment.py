"""An experiment file: the settings of every package, composed."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from graphcast_ocean.data.loader_settings import LoaderSettings
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.data.split import SplitSettings
from graphcast_ocean.data.task import TaskSettings
from graphcast_ocean.errors import UserError
from graphcast_ocean.mesh.recipe import MeshSettings
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.parallel.policy import ComputeSettings
from graphcast_ocean.settings import Location, Settings, is_url, read_toml

_PATH_KEYS = ("path", "parent", "cache", "file", "init")


class Stage(Settings):
    rollout: PositiveInt
    steps: NonNegativeInt
    learning_rate: PositiveFloat | None = None
    """A constant rate for this stage, outside the warm-up and cosine decay that the others share."""


class TrainingSettings(Settings):
    steps: NonNegativeInt | None = None
    """If stages are given too, they are scaled to this total."""
    stages: Annotated[tuple[Stage, ...], Field(min_length=1)] | None = None
    batch: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat | None = None
    warmup: NonNegativeInt | None = None
    weight_decay: NonNegativeFloat = 0.1
    clip_norm: PositiveFloat = 32.0
    validate_every: PositiveInt | None = None
    validation_samples: PositiveInt | None = None
    """At most this many, evenly spread over the validation period."""
    checkpoint_minutes: NonNegativeFloat = 10.0
    """Between checkpoints, besides the one at each validation."""
    log_every: PositiveInt | None = None
    init: Location | None = None
    """A run to fine-tune."""


class Experiment(Settings):
    data: DataSettings
    task: TaskSettings = TaskSettings()
    split: SplitSettings = SplitSettings()
    mesh: MeshSettings = MeshSettings()
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    compute: ComputeSettings = ComputeSettings()
    loader: LoaderSettings = LoaderSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.task.state and not self.training.init:
            raise ValueError("task.state must name at least one variable to predict")
        return self

    @classmethod
    def read(cls, path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Self:
        """`overrides` are like "training.steps=100"; paths in them are relative to the working folder."""
        tables = read_toml(Path(path))
        for override in overrides:
            _apply(tables, override)
        return cls.parse(tables, Path(path).parent)

    def to_toml(self, given_only: bool = False) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True, exclude_unset=given_only))


def as_experiment(experiment: Experiment | str | os.PathLike[str], overrides: Iterable[str] = ()) -> Experiment:
    if not isinstance(experiment, Experiment):
        return Experiment.read(experiment, overrides)
    tables = experiment.model_dump(mode="json", exclude_unset=True)
    for override in overrides:
        _apply(tables, override)
    return Experiment.parse(tables)


def _apply(tables: dict[str, Any], override: str) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise UserError(f'--set takes KEY=VALUE, such as training.steps=100, not "{override}".')
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    *sections, name = key.split(".")
    table: Any = tables
    try:
        for section in sections:
            table = table[int(section)] if isinstance(table, list) else table.setdefault(section, {})
        table[name] = _from_working_folder(value) if name in _PATH_KEYS else value
    except (ValueError, IndexError, TypeError, AttributeError):
        raise UserError(f"--set {key}: {'.'.join(sections)} is not a table of the experiment.") from None


def _from_working_folder(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_working_folder(item) for item in value]
    return str(Path(value).expanduser().absolute()) if isinstance(value, str) and not is_url(value) else value
