"""A trained or imported model, ready to forecast."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr

from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Sampler, Starts, parent_record
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.data.supplied import Supply
from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.model import submission
from graphcast_ocean.model.assembly import architecture_of, arrange_forecast, domain_for, engine_of, open_for
from graphcast_ocean.model.buckets import local_run
from graphcast_ocean.model.driven import ForecastForcing, forced_by_series, forcing_attributes
from graphcast_ocean.model.ensemble import Ensemble
from graphcast_ocean.model.inputs import check_inputs, find_starts
from graphcast_ocean.model.layouts import native_layout, weatherbench_layout
from graphcast_ocean.model.noise import NoiseKind
from graphcast_ocean.model.output import SOURCE, check_destination, in_memory, write
from graphcast_ocean.model.rollout import Engine, Frames, Rollout
from graphcast_ocean.model.run import WEIGHTS, Run, load_weights
from graphcast_ocean.model.stepper import Stepper
from graphcast_ocean.model.transfer import on_grid_of
from graphcast_ocean.networks.architecture import Weights
from graphcast_ocean.parallel.compilation import use_compilation_cache
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.policy import ComputeSettings, Precision
from graphcast_ocean.plugins import Code, import_code, is_foreign

# What a stepper is prepared for; it may take any number.
_COUPLED_STEPS = 10
Format = Literal["native", "oceanbench", "weatherbench"]
_LAYOUTS = {"native": native_layout, "oceanbench": submission.oceanbench_layout, "weatherbench": weatherbench_layout}


class Model:
    """A run with its weights, as `train`, `load` and `import_deepmind` return it."""

    def __init__(self, folder: Path, run: Run, weights: Weights, compute: ComputeSettings) -> None:
        use_compilation_cache()
        self.folder, self.run, self.weights, self._compute = folder, run, weights, compute
        self.architecture = architecture_of(run)
        if {name: weight.shape for name, weight in weights.items()} != self.architecture.shapes():
            raise UserError(f"{folder / WEIGHTS} holds the weights of another network.")
        self._engines: dict[tuple[Any, ...], Engine] = {}

    def __repr__(self) -> str:
        names = ", ".join(variable.name for variable in self.run.channels.predicted)
        return f"<Model {self.folder}: {names} every {self.run.channels.step}>"

    def forecast(
        self,
        data: Data,
        start: Any = None,
        steps: int | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
        format: Format = "native",
        overwrite: bool = False,
        forcing: Data | None = None,
        lead_offset: int | None = None,
        hold_last: int | None = None,
        parent: Data | None = None,
        hold_boundary: bool = False,
        check_sizes: bool = True,
        members: int | None = None,
        seed: int | None = None,
        perturbation: NoiseKind | None = None,
        perturbation_scale: float | None = None,
    ) -> xr.Dataset:
        """Forecasts `steps` steps from `start`, the time of the last input frame, or from a list of such times.

        By default that is one step from "latest"; for the format "oceanbench", its ten days from its 52 starts.
        With `out`, a .zarr or .nc path, each step goes to disk as it is made and the result is opened lazily.
        The forcing is read from `forcing`, or else from `data`. If it holds forecasts, each start takes the latest
        that was issued by then; `lead_offset` and `hold_last` are those of a sources file's `[forcing]`.
        A regional model takes its rim from `parent` (by default from `data`, if it was trained with a parent),
        or keeps it fixed with `hold_boundary`.
        With `members` it is an ensemble. They differ by the network's own noise if it has any, and else by a
        `perturbation` of the initial state, whose scale is in units of one step's typical change.
        """
        if format not in _LAYOUTS:
            raise UserError(f'There is no format "{format}". Nearest: {nearest_names(format, _LAYOUTS)}.')
        if forcing is None and (lead_offset is not None or hold_last):
            raise UserError("lead_offset and hold_last describe a forcing source, but none is given (--forcing).")
        if out is not None:
            check_destination(Path(out), overwrite)
        ensemble = self.ensemble(members, seed=seed, perturbation=perturbation, perturbation_scale=perturbation_scale)
        if submitting := format == "oceanbench":
            if ensemble:
                raise UserError('The format "oceanbench" has no place for members.')
            submission.submitted_variables(self.run.channels)
        steps = _at_least_one((submission.STEPS if submitting else 1) if steps is None else steps)
        model = self.for_data(data)
        sampler = model.sampler(data, parent, hold_boundary)
        starts = find_starts(
            sampler.record, (submission.STARTS if submitting else "latest") if start is None else start
        )
        layout = _LAYOUTS[format](sampler.record, starts, steps)
        supply = (
            None if forcing is None else Supply(forcing, sampler.record, lead_offset=lead_offset, hold_last=hold_last)
        )
        frames: Iterable[Frames]
        if supply and supply.issues:
            frames = model._start_by_start(ForecastForcing.plan(sampler, supply, starts, steps), check_sizes, ensemble)
        else:
            forced = forced_by_series(sampler, supply) if supply else sampler
            frames = model.rollout(forced, starts, steps, check_sizes, ensemble)
        layout.frame.attrs = self._attributes() | forcing_attributes(sampler.record, supply, announce=submitting)
        if ensemble:
            layout = ensemble.widened(layout, "number" if format == "weatherbench" else "member")
            layout.frame.attrs |= ensemble.attributes()
        if out is None:
            return in_memory(layout, frames)
        write(layout, Path(out), frames)
        return xr.open_dataset(out)

    def ensemble(self, members: int | None, **settings: Any) -> Ensemble | None:
        return Ensemble.requested(members, self.run.manifest.network.noise or 0, **settings)

    def for_data(self, data: Data) -> "Model":
        """This model; or, if it is a Graph UNet and the data has another grid, the same on that grid."""
        if not (self.run.manifest.network.resolution and self.run.domain):
            return self
        archive = open_for(self.run, data)
        if self.run.domain.points.grid.find_in(archive.lat, archive.lon) is not None:
            return self
        return Model(self.folder, on_grid_of(self.run, archive), self.weights, self._compute)

    def _start_by_start(
        self, forcing: ForecastForcing, check_sizes: bool, ensemble: Ensemble | None
    ) -> Iterator[Frames]:
        """Starts whose forecasts overlap in time are forced differently there, so they cannot share a sampler."""
        for position, (sampler, start) in enumerate(forcing):
            for frames in self.rollout(sampler, start, forcing.steps, check_sizes, ensemble):
                yield frames._replace(starts=slice(position, position + 1))

    def stepper(
        self,
        data: Data,
        start: Any = "latest",
        *,
        parent: Data | None = None,
        hold_boundary: bool = False,
        check_sizes: bool = True,
    ) -> Stepper:
        """A forecast that the caller moves on and supplies with forcing. `data` gives only the initial state."""
        model = self.for_data(data)
        sampler = model.sampler(data, parent, hold_boundary)
        if np.ndim(start):
            raise UserError("A stepper has one start. Make one stepper for each.")
        engine = model._engine(sampler.record.domain, 1, _COUPLED_STEPS)
        sizes = self.run.statistics if check_sizes else None
        return Stepper(engine, sampler, int(find_starts(sampler.record, start)[0]), sizes)

    def sampler(self, data: Data, parent: Data | None = None, hold_boundary: bool = False) -> Sampler:
        run = self.run
        parent = data.parent if parent is None and isinstance(data, DataSettings) else parent
        if (parent is not None or hold_boundary) and not run.channels.boundary:
            raise UserError(f"{self.folder} has no boundary: it was trained without task.boundary.")
        archive = open_for(run, data)
        record = Record(archive, run.channels, domain_for(run, archive))
        if hold_boundary or (parent is None and not run.channels.boundary_from_parent):
            return Sampler(record, run.cycle)
        return Sampler(record, run.cycle, parent_record(record, archive if parent is None else open_for(run, parent)))

    def rollout(
        self, sampler: Sampler, starts: Starts, steps: int, check_sizes: bool = True, ensemble: Ensemble | None = None
    ) -> Rollout:
        check_inputs(sampler, self.run.statistics if check_sizes else None, starts, _at_least_one(steps))
        engine = self._engine(sampler.record.domain, len(starts) * (ensemble.members if ensemble else 1), steps)
        return Rollout(engine, sampler, starts, steps, engine.batch, ensemble)

    def _engine(self, domain: Domain, starts: int, steps: int) -> Engine:
        """The last one is kept, since building its graph can take longer than a forecast."""
        arranged = arrange_forecast(self.run, domain, starts, steps, self._compute, Hardware.here(local=True))
        if (domain, *arranged) not in self._engines:
            self._engines.clear()
            self._engines[domain, *arranged] = engine_of(self.run, self.weights, domain, *arranged)
        return self._engines[domain, *arranged]

    def _attributes(self) -> dict[str, Any]:
        manifest = self.run.manifest
        attrs: dict[str, Any] = {
            "Conventions": "CF-1.11",
            "step": manifest.channels.step,
            "source": f"{SOURCE} {self.folder.resolve().name}",
            **manifest.credits,
        }
        if period := manifest.training.get("resolved", {}).get("split", {}).get("train"):
            attrs["training_period"] = "/".join(period)
        return attrs | ({"boundary_cells": manifest.channels.boundary} if manifest.channels.boundary else {})


def _at_least_one(steps: int) -> int:
    if steps < 1:
        raise UserError(f"A forecast needs at least 1 step, not {steps}.")
    return steps


def load(
    folder: str | os.PathLike[str],
    precision: Precision | None = None,
    partitions: int | None = None,
    *,
    network: Code | None = None,
    trust_code: bool = False,
) -> Model:
    """Opens a run folder, on disk or on gs://, with the weights that did best in validation.

    Forecasts use this process's devices. `partitions` of them share each start; by default as few as keep all busy.
    A run with a network of the user's own needs its class as `network`, or `trust_code` to import what it names.
    """
    path, compute = local_run(folder), ComputeSettings.parse({"precision": precision, "partitions": partitions})
    run = Run.load(path)
    if is_foreign(kind := run.manifest.network.kind):
        if not (network or trust_code):
            raise UserError(
                f'{folder} has the network "{kind}", and importing that would run its code.\n'
                "If you trust it, pass --trust-code (trust_code=True), or give the class as network=."
            )
        run = replace(run, foreign=network or import_code(kind))
    return Model(path, run, load_weights(path), compute)
