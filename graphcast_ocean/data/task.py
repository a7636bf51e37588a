"""What to predict from what, and how that reads on a given data set."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from graphcast_ocean.data import conventions
from graphcast_ocean.data.channels import ROLES, Role, Variable
from graphcast_ocean.data.field import Archive
from graphcast_ocean.data.forcings import COMPUTED
from graphcast_ocean.data.matching import require_field
from graphcast_ocean.data.sources import StepText
from graphcast_ocean.data.timeline import Step
from graphcast_ocean.data.vertical import Levels
from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.settings import Names, Settings

Computed = Literal["year_progress", "day_progress", "solar_radiation", "solar_zenith", "coordinates"]


class TaskSettings(Settings):
    state: Names = ()
    """Predicted and fed back."""
    output: Names = ()
    """Predicted, but not read."""
    forcing: Names = ()
    """Read from the data at the target time."""
    static: Names = ()
    computed: tuple[Computed, ...] | None = None
    levels: Annotated[tuple[float, ...], Field(min_length=1)] | None = None
    """Metres, hectopascals, or the data's own labels."""
    history: PositiveInt = 2
    step: StepText | None = None
    prediction: Literal["increment", "direct"] = "increment"
    normalisation: Literal["level", "seasonal"] | None = None
    harmonics: Annotated[int, Field(ge=0, le=12)] | None = None
    statistics_samples: Annotated[int, Field(ge=2)] | None = None
    """Take the statistics from this many frames rather than from all."""
    weights: dict[str, NonNegativeFloat] = {}  # noqa: RUF012
    bounds: dict[str, Annotated[tuple[float, ...], Field(max_length=2)]] = {}  # noqa: RUF012
    """[low], [low, high], or [] for none."""
    boundary: NonNegativeInt = 0
    """The width in cells of the rim along a region's open edges."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [name for role in ROLES for name in getattr(self, role)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'"{twice[0]}" is listed twice')
        if computed := [name for name in names if name in COMPUTED and name not in self.forcing]:
            raise ValueError(f'"{computed[0]}" is computed, so it can only be a forcing')
        predicted = self.state + self.output
        for name in [*self.weights, *self.bounds] if predicted else ():
            if name not in predicted:
                raise ValueError(
                    f'"{name}" has a weight or bounds, but is not predicted. Nearest: {nearest_names(name, predicted)}'
                )
        if backwards := [name for name, bounds in self.bounds.items() if sorted(bounds) != list(bounds)]:
            raise ValueError(f'the bounds of "{backwards[0]}" must be [low, high]')
        return self


def default_computed(step: Step, training_years: float) -> tuple[Computed, ...]:
    # With less than a year, the season would only tell the training frames apart.
    yearly: tuple[Computed, ...] = ("year_progress",) if training_years >= 0.99 else ()
    return (*yearly, "day_progress", "solar_radiation") if step.unit == "second" else yearly


def task_variables(task: TaskSettings, archive: Archive) -> tuple[Variable, ...]:
    computed = [name for group in task.computed or () for name in COMPUTED if name.startswith(group)]
    listed = {role: getattr(task, role) for role in ROLES} | {"forcing": dict.fromkeys([*task.forcing, *computed])}
    return tuple(variable_of(archive, name, role, task) for role in ROLES for name in listed[role])


def variable_of(archive: Archive, name: str, role: Role, task: TaskSettings) -> Variable:
    if name in COMPUTED:
        return Variable(name=name, role=role)
    field = require_field(archive, name, {}, None)
    levels = _chosen_levels(field.levels, task.levels, name) if field.levels else None
    return Variable(
        name=name,
        role=role,
        attrs={key: str(field.attrs[key]) for key in ("units", "standard_name", "long_name") if key in field.attrs},
        levels=tuple(np.sort(levels.values)) if levels else (),
        level_kind=levels.kind if levels else "other",
        angle=role != "static" and conventions.is_angle(name, field.attrs),
        weight=task.weights.get(name, conventions.graphcast_weight(name)),
        bounds=task.bounds.get(name, conventions.physical_bounds(name, field.attrs)),
    )


def _chosen_levels(levels: Levels, wanted: tuple[float, ...] | None, name: str) -> Levels:
    if wanted is None:
        return levels
    for found in (Levels.of(levels.kind, levels.labels).find(wanted), levels.find(wanted)):
        if (found >= 0).all():
            return levels[np.unique(found)]
    absent = ", ".join(f"{value:g}" for value, index in zip(wanted, found, strict=True) if index < 0)
    raise UserError(f'task.levels: "{name}" has no level {absent}. It has {levels}.')
