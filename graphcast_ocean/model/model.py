"""A trained or imported model, ready to forecast."""

import os
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.samples import Sampler, Starts, parent_record
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.assembly import architecture_of, domain_for, forecaster_of, open_for, workload_of
from graphcast_ocean.model.forecaster import Forecaster
from graphcast_ocean.model.inputs import check_inputs, find_starts
from graphcast_ocean.model.output import ForecastLayout, check_destination
from graphcast_ocean.model.rollout import Rollout
from graphcast_ocean.model.run import WEIGHTS, Run, load_weights
from graphcast_ocean.parallel.compilation import use_compilation_cache
from graphcast_ocean.parallel.policy import Policy, Precision

# Starts are forecast together up to this many values in the network's widest array.
_BATCH_VALUES, _LARGEST_BATCH = 1 << 22, 16


class Model:
    def __init__(self, folder: Path, precision: Precision | None = None) -> None:
        use_compilation_cache()
        self.folder, self.run, self.precision = folder, Run.load(folder), precision
        self.architecture = architecture_of(self.run)
        weights = load_weights(folder)
        if {name: weight.shape for name, weight in weights.items()} != self.architecture.shapes():
            raise UserError(f"{folder / WEIGHTS} holds the weights of another network.")
        self.weights = jax.device_put(weights)
        self._forecasters: dict[Policy, Forecaster] = {}

    def __repr__(self) -> str:
        names = ", ".join(variable.name for variable in self.run.channels.predicted)
        return f"<Model {self.folder}: {names} every {self.run.channels.step}>"

    def forecast(
        self,
        data: Data,
        start: Any = "latest",
        steps: int = 1,
        *,
        out: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        parent: Data | None = None,
        hold_boundary: bool = False,
        check_sizes: bool = True,
    ) -> xr.Dataset:
        """Forecasts `steps` steps from `start`, the time of the last input frame, or from a list of such times.

        With `out`, a .zarr or .nc path, each step goes to disk as it is made and the result is opened lazily.
        A regional model takes its rim from `parent` (by default from `data`, if it was trained with a parent),
        or keeps it fixed with `hold_boundary`.
        """
        if out is not None:
            check_destination(Path(out), overwrite)
        sampler = self.sampler(data, parent, hold_boundary)
        rollout = self.rollout(sampler, find_starts(sampler.record, start), steps, check_sizes)
        layout = ForecastLayout(sampler.record, rollout.starts, steps, self._attributes())
        if out is None:
            return layout.in_memory(rollout)
        layout.write(Path(out), rollout)
        return xr.open_dataset(out)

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

    def rollout(self, sampler: Sampler, starts: Starts, steps: int, check_sizes: bool = True) -> Rollout:
        if steps < 1:
            raise UserError(f"A forecast needs at least 1 step, not {steps}.")
        check_inputs(sampler, self.run.statistics if check_sizes else None, starts, steps)
        domain, widest = sampler.record.domain, max(self.architecture.width, self.architecture.inputs)
        batch = max(1, min(len(starts), _LARGEST_BATCH, _BATCH_VALUES // (len(domain.points) * widest)))
        calls = steps * -(-len(starts) // batch)
        policy = Policy(precision=self.precision, keep_products=False, layer_group=1)
        policy = policy.resolved(workload_of(self.run, domain, batch, calls))
        if policy not in self._forecasters or self.run.domain is None:
            self._forecasters = {policy: forecaster_of(self.run, domain, policy)}
        return Rollout(self.architecture, self.weights, self._forecasters[policy], sampler, starts, steps, batch)

    def _attributes(self) -> dict[str, Any]:
        manifest = self.run.manifest
        attrs: dict[str, Any] = {
            "source": f"graphcast-ocean run {self.folder.resolve().name}",
            **manifest.credits,
        }
        if period := manifest.training.get("resolved", {}).get("split", {}).get("train"):
            attrs["training_period"] = "/".join(period)
        return attrs | ({"boundary_cells": manifest.channels.boundary} if manifest.channels.boundary else {})


def load(folder: str | os.PathLike[str], precision: Precision | None = None) -> Model:
    """Opens a run folder with the weights that did best in validation."""
    return Model(Path(folder), precision)
