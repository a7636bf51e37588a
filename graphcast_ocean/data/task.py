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
    """Predicted and fed back. Required, unless `training.init` gives it."""
    output: Names = ()
    """Predicted, but not read."""
    forcing: Names = ()
    """Read at the target time. `toa_incident_solar_radiation` is computed where the data lacks it."""
    static: Names = ()
    """Read once, and stored in the run."""
    computed: tuple[Computed, ...] | None = None
    """Forcings from time and place. `solar_zenith` is its cosine at the target time. Default: `year_progress` from a
    year of data; `day_progress` and `solar_radiation` for steps under a day; `coordinates` for a UNet."""
    levels: Annotated[tuple[float, ...], Field(min_length=1)] | None = None
    """Metres, hectopascals, or the data's own labels. Default: all."""
    history: PositiveInt = 2
    """Input frames."""
    step: StepText | None = None
    """A multiple of the data's, such as `6h`, `1d` or `1mo`. Samples still start at every frame. Default: the
    data's."""
    prediction: Literal["increment", "direct"] = "increment"
    """The change to the next frame, or that frame itself."""
    normalisation: Literal["level", "seasonal"] | None = None
    """About each level's mean, or about each point's cycle. Default: `seasonal` from three training years, else
    `level`."""
    harmonics: Annotated[int, Field(ge=0, le=12)] | None = None
    """Of the year, in the climatology. Default: 6 for three years of monthly data, 0 under a year, else 3."""
    statistics_samples: Annotated[int, Field(ge=2)] | None = None
    """Take the statistics from this many frames. Default: all."""
    weights: dict[str, NonNegativeFloat] = {}  # noqa: RUF012
    """Of each variable in the loss. Default: 1; 0.1 for ERA5's 10 m winds, sea-level pressure and rain."""
    bounds: dict[str, Annotated[tuple[float, ...], Field(max_length=2)]] = {}  # noqa: RUF012
    """For each variable: `[low]`, `[low, high]`, or `[]` for none. Default: `[0, 1]` for ice fraction; `[0]` for ice
    thickness and rain."""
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
