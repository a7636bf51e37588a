"""A study file: an experiment, the choices to vary in it, and seeds."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, StringConstraints

from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.settings import Location, Names, Settings, read_toml
from graphcast_ocean.training.experiment import Experiment

BASE = "base"
Seeds = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
# They name folders, and cells of a spreadsheet.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$")]


class Variant(Settings):
    set: Names
    """As for `--set`, on top of the study's own. Given alone, it needs no table."""
    seeds: Seeds | None = None
    """In place of the study's."""


def _as_variant(value: Any) -> Any:
    return value if isinstance(value, dict) else {"set": value}


class Trial(NamedTuple):
    choice: str
    variant: str
    seed: int
    experiment: Experiment

    @property
    def place(self) -> Path:
        return Path("runs", self.choice, f"{self.variant}-seed{self.seed}")


class Study(Settings):
    experiment: Location
    """The experiment file that every run starts from."""
    set: Names = ()
    """As for `--set`. The experiment with these is the base."""
    seeds: Seeds = (0, 1, 2)
    """Each variant is trained with each."""
    base_seeds: Seeds | None = None
    """For the base, in their place."""
    leads: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (1,)
    """The steps at which forecasts of the validation period are scored."""
    every: PositiveInt = 1
    """Score from every so many starts."""
    metrics: Names = ()
    """Of `scores.csv`, to show besides `rmse`."""
    choices: dict[Name, dict[Name, Annotated[Variant, BeforeValidator(_as_variant)]]]
    """For each choice, its variants."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        study = cls.parse(read_toml(Path(path)), Path(path).parent)
        if BASE in study.choices:
            raise UserError(f'No choice can be called "{BASE}": that is the experiment without any variant.')
        return study

    def trials(self, folder: Path, overrides: Iterable[str]) -> list[Trial]:
        """Those of the base come first. Paths in the study's own settings are from `folder`."""
        trials, overrides = [], list(overrides)
        for choice, variants in ({BASE: {BASE: Variant(set=(), seeds=self.base_seeds)}} | self.choices).items():
            for name, variant in variants.items():
                for seed in dict.fromkeys(variant.seeds or self.seeds):
                    try:
                        base = Experiment.read(self.experiment).changed(self.set, folder).changed(overrides)
                        experiment = base.changed([*variant.set, f"training.seed={seed}"], folder)
                        if (experiment.task.step, experiment.split.validation) != (
                            base.task.step,
                            base.split.validation,
                        ):
                            raise UserError("with another task.step or split.validation, its scores would not compare.")
                    except UserError as error:
                        raise UserError(f"{choice}.{name}: {error}") from None
                    trials.append(Trial(choice, name, seed, experiment))
        return trials

    def check_choices(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in (BASE, *self.choices):
                raise UserError(f'The study has no choice "{name}". Nearest: {nearest_names(name, self.choices)}.')
