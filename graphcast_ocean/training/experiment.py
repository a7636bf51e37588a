"""An experiment file: the settings of every package, composed."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import model_validator

from graphcast_ocean.data.loader_settings import LoaderSettings
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.data.split import SplitSettings
from graphcast_ocean.data.task import TaskSettings
from graphcast_ocean.errors import UserError
from graphcast_ocean.mesh.recipe import MeshSettings
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.parallel.policy import ComputeSettings
from graphcast_ocean.settings import Settings, is_url, read_toml
from graphcast_ocean.training.settings import TrainingSettings

_PATH_KEYS = ("path", "parent", "cache", "file", "init")


class Experiment(Settings):
    """The tables of an experiment file, checked and frozen."""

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
        if not self.network.has_mesh and self.mesh != MeshSettings():
            raise ValueError(f'[mesh] does not apply to network.kind = "{self.network.kind}"')
        return self

    @classmethod
    def read(cls, path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Self:
        """From a TOML file. `overrides` are like "training.steps=100", or "training.steps=" for the default.

        Paths in them are relative to the working folder.
        """
        tables = read_toml(Path(path))
        for override in overrides:
            apply_override(tables, override)
        return cls.parse(tables, Path(path).parent)

    @classmethod
    def stored(cls, tables: dict[str, Any]) -> Self:
        """From a run, which lists even the tables that it did not use, with the defaults of its day."""
        training = {k: v for k, v in tables["training"].items() if k != "dwmse" or tables["training"]["loss"] == k}
        return cls.parse(tables | {"training": training})

    def changed(self, overrides: Iterable[str], folder: str | Path = ".") -> Self:
        """A copy with `overrides`, whose paths are relative to `folder`."""
        tables = self.model_dump(mode="json", exclude_unset=True)
        for override in overrides:
            apply_override(tables, override, Path(folder))
        return self.parse(tables, Path(folder))

    def to_toml(self, given_only: bool = False) -> str:
        """With every setting that has a value, or only those that were given."""
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True, exclude_unset=given_only))


def as_experiment(experiment: Experiment | str | os.PathLike[str], overrides: Iterable[str] = ()) -> Experiment:
    return (
        experiment.changed(overrides) if isinstance(experiment, Experiment) else Experiment.read(experiment, overrides)
    )


def apply_override(tables: dict[str, Any], override: str, folder: Path = Path()) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise UserError(f'--set takes KEY=VALUE, such as training.steps=100, not "{override}".')
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    *sections, name = key.split(".")
    is_path = name in _PATH_KEYS or (name in ("kind", "loss") and ".py:" in text)
    table: Any = tables
    try:
        for section in sections:
            table = table[int(section)] if isinstance(table, list) else table.setdefault(section, {})
        if text:
            table[name] = _absolute(value, folder) if is_path else value
        else:
            table.pop(name, None)
    except (ValueError, IndexError, TypeError, AttributeError):
        raise UserError(f"--set {key}: {'.'.join(sections)} is not a table of the experiment.") from None


def _absolute(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_absolute(item, folder) for item in value]
    return (
        str((folder / Path(value).expanduser()).absolute()) if isinstance(value, str) and not is_url(value) else value
    )
