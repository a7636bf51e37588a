"""From what a user names, be it runs or forecasts, to the cases on which they are scored."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.split import Period
from graphcast_ocean.data.timeline import Step
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.baselines import BASELINES
from graphcast_ocean.evaluation.cases import MODEL, Cases, shared_cases
from graphcast_ocean.evaluation.contender import with_standard_names
from graphcast_ocean.evaluation.locations import names_a_run, path_of
from graphcast_ocean.evaluation.runs import RunForecast
from graphcast_ocean.evaluation.saved import Forecast, open_forecasts
from graphcast_ocean.evaluation.spectra import TRUTH
from graphcast_ocean.evaluation.truth import open_truth
from graphcast_ocean.model.ensemble import Ensemble

if TYPE_CHECKING:
    from graphcast_ocean.model.model import Model

    Subject = Model | Forecast
    Subjects = Subject | Sequence[Subject] | Mapping[str, Subject]

_RESERVED = (*BASELINES, TRUTH, "")


def cases_of(
    subjects: dict[str, Any],
    data: Data | None,
    steps: int | None = None,
    period: str | Period | None = None,
    every: int = 1,
    parent: Data | None = None,
    trust_code: bool = False,
    members: int | None = None,
    **ensemble: Any,
) -> Cases:
    """`members` and `ensemble` are the arguments of `Model.ensemble`, for every run."""
    if unknown := sorted(ensemble.keys() - Ensemble.model_fields.keys()):
        raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
    if every < 1 or (steps is not None and steps < 1):
        raise UserError("steps and every must be at least 1.")
    models = {name: _model(subject, trust_code) for name, subject in subjects.items() if names_a_run(subject)}
    if not models and (given := [key for key, value in {"members": members, **ensemble}.items() if value is not None]):
        raise UserError(f"{given[0]} applies to a run. A forecast is scored with the members that it has.")
    files = {name: subject for name, subject in subjects.items() if name not in models}
    saved = open_forecasts(files, [Step.parse(model.run.channels.step) for model in models.values()])
    longest = steps or min((max(forecast.leads) for forecast in saved.values()), default=None)
    models = {name: model if data is None else model.for_data(data) for name, model in models.items()}
    runs = {
        name: RunForecast(model, data, longest, period, parent, model.ensemble(members, **ensemble))
        for name, model in models.items()
    }
    if runs:
        truth, period = with_standard_names(next(iter(runs.values())).record.archive), None
    elif data is None:
        raise UserError("To score a forecast, give the truth as --data.")
    elif isinstance(period, str) or parent is not None:
        raise UserError("A named period and a parent apply to a run. For a forecast, give --period FIRST/LAST.")
    else:
        first = next(iter(saved.values()))
        truth = open_truth(data, first.grid, first.step)
    return shared_cases({name: saved.get(name) or runs[name] for name in subjects}, truth, steps, period, every)


def _model(run: "Model | str | os.PathLike[str]", trust_code: bool) -> "Model":
    # Flax takes a second to import, which scoring a file can do without.
    from graphcast_ocean.model.model import Model, load

    return run if isinstance(run, Model) else load(run, trust_code=trust_code)


def named(subjects: Any) -> dict[str, Any]:
    """One system is "model". Several are called after as much of their paths as tells them apart."""
    # A Dataset is a Mapping too.
    if isinstance(subjects, Mapping) and not hasattr(subjects, "dims"):
        names, listed = list(map(str, subjects)), list(subjects.values())
    else:
        listed = list(subjects) if isinstance(subjects, list | tuple) else [subjects]
        names = [MODEL] if len(listed) == 1 else _shortest_names(listed)
    if not listed:
        raise UserError("Give at least one run or forecast.")
    if taken := [name for name in names if name in _RESERVED or names.count(name) > 1]:
        raise UserError(f'"{taken[0]}" cannot name a system: it is given twice, or is a baseline\'s. Use --name.')
    return dict(zip(names, listed, strict=True))


def _shortest_names(subjects: list[Any]) -> list[str]:
    paths = [path_of(subject) or Path(f"forecast {number}") for number, subject in enumerate(subjects, 1)]
    choices = [[path.stem if path.suffix in (".nc", ".zarr") else path.name for path in paths]]
    choices += [["/".join(path.parts[-depth:]) for path in paths] for depth in (1, 2, 3)] + [list(map(str, paths))]
    return next((names for names in choices if len(set(names) - {*_RESERVED}) == len(names)), choices[0])
