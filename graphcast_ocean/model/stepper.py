"""A forecast that its caller moves on one step at a time, so that two models can drive each other."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from graphcast_ocean.data.field import Field
from graphcast_ocean.data.samples import Sampler
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.data.supplied import Supply, require_all, supplied_fields
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.inputs import check_drivers, check_history, stored_forcing
from graphcast_ocean.model.layouts import Predictions, native_layout
from graphcast_ocean.model.rollout import Engine

Forcing = xr.Dataset | xr.DataArray | Mapping[str, Any]


class Stepper:
    """Made by `Model.stepper`. A step that is refused changes nothing, so it can be tried again."""

    def __init__(self, engine: Engine, sampler: Sampler, start: int, sizes: Statistics | None) -> None:
        record, starts = sampler.record, np.array([start])
        check_history(record, sizes, starts)
        self._engine, self._sampler, self._sizes, self._tick = engine, sampler, sizes, start
        window = sampler.window(starts)
        self._window = engine.begin(window)
        layout = native_layout(record, starts, 1)
        self._coords, self._outputs = layout.frame.drop_dims(layout.time_dims).coords, layout.outputs
        self._values: Predictions = window.state[:, -1]
        self.steps_taken = 0

    def __repr__(self) -> str:
        return f"<Stepper at {self._sampler.record.clock.label(self._tick)}, forced by {list(self.forcing_names)}>"

    @property
    def forcing_names(self) -> tuple[str, ...]:
        """What each step must be given. Sunlight and the time of year are computed."""
        return tuple(variable.name for variable in stored_forcing(self._sampler.record.channels))

    @property
    def time(self) -> Any:
        """When the state is valid."""
        return self._sampler.record.clock.stamps(np.array([self._tick])).index[0]

    @property
    def next_time(self) -> Any:
        """When the next step's forcing and result are valid."""
        clock = self._sampler.record.clock
        return clock.stamps(np.array([self._tick + clock.stride])).index[0]

    @property
    def state(self) -> xr.Dataset:
        """On the data's coordinates, NaN on land. Variables that are only predicted appear after the first step."""
        count = len(self._outputs if self.steps_taken else self._sampler.record.channels.of("state"))
        arrays = {
            name: (output.dims, output.maps(self._values)[0], output.attrs)
            for name, output in list(self._outputs.items())[:count]
        }
        return xr.Dataset(arrays, self._coords).assign_coords(time=self.time)

    def step(self, *forcing: Forcing, **settings: Any) -> xr.Dataset:
        """Moves on to `next_time`, and returns the state there.

        Each variable comes from the first of `forcing` that has it: a Dataset, or a mapping from names to numbers or
        to arrays laid out like `state`. A field with times must have `next_time`; one with none is taken as it is.
        `settings` are those of a source, such as `rename`, `regrid` and `aggregate`.
        """
        record = self._sampler.record
        ticks = np.array([self._tick + record.clock.stride])
        sampler = replace(self._sampler, record=record.with_fields(self._fields(forcing, settings, int(ticks[0]))))
        sampler.record.hold(stored_forcing(record.channels), ticks)
        check_drivers(sampler, self._sizes, ticks)
        window, prediction = self._engine.step(jax.tree.map(jnp.copy, self._window), sampler.drivers(ticks))
        if not np.isfinite(values := self._engine.fetch(prediction)[:1]).all():
            raise UserError(f"The forecast is no longer finite at step {self.steps_taken + 1}.")
        self._window, self._values, self._tick = window, values, int(ticks[0])
        self.steps_taken += 1
        return self.state

    def _fields(self, forcing: tuple[Forcing, ...], settings: Mapping[str, Any], tick: int) -> dict[str, Field]:
        record, clock = self._sampler.record, self._sampler.record.clock
        missing = stored_forcing(record.channels)
        fields: dict[str, Field] = {}
        for position, given in enumerate(forcing if missing else (), 1):
            supply = Supply(self._labelled(given), record, **settings)
            if supply.issues:
                raise UserError("The forcing of a step has no start and lead. Select one of each, and drop their axes.")
            archive = supply.series()
            fields |= supplied_fields(archive, missing, clock)
            missing = [variable for variable in missing if variable.name not in fields]
            if position == len(forcing):
                require_all(archive, missing)
        if missing:
            raise UserError(f"A step needs the forcing {list(self.forcing_names)} for {clock.label(tick)}.")
        for field in fields.values():
            if field.timeline and field.timeline.find(np.array(tick), clock.unit) < 0:
                raise UserError(
                    f'The step to {clock.label(tick)} needs "{field.name}" at that time, but it is stamped '
                    f'{field.timeline}.\nTo use one frame all the same, remove its time with .drop_vars("time").'
                )
        now = clock.stamps(np.array([tick]))
        return {name: field if field.timeline else replace(field, timeline=now) for name, field in fields.items()}

    def _labelled(self, given: Forcing) -> xr.Dataset | xr.DataArray:
        if isinstance(given, xr.Dataset | xr.DataArray):
            return given
        if not isinstance(given, Mapping):
            raise UserError(f"A step's forcing is a Dataset or a mapping from names, not a {type(given).__name__}.")
        axes = self._sampler.record.archive.axes
        dataset = xr.Dataset(coords=self._coords)
        for name, values in given.items():
            if isinstance(values, xr.DataArray):
                raise UserError(f'"{name}" has coordinates of its own. Give it in a Dataset, or give its .values.')
            dims = [dim for axis, dim in axes.items() if axis != "level" or np.ndim(values) == 3]
            shape = tuple(dataset.sizes[dim] for dim in dims)
            if np.shape(values) not in ((), shape):
                raise UserError(f'"{name}" has the shape {np.shape(values)}, but the state has {dims} = {shape}.')
            dataset[name] = dims, np.broadcast_to(np.ma.filled(np.ma.asarray(values, np.float32), np.nan), shape)
        return dataset
