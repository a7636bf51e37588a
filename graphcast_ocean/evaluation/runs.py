"""A run that forecasts from every start of a period that it has not seen."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from graphcast_ocean.console import log
from graphcast_ocean.data.channels import Variable, with_spans
from graphcast_ocean.data.field import ONLY, Index, Maps
from graphcast_ocean.data.opening import Data
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.split import Period, SplitSettings, ticks_in, window_starts
from graphcast_ocean.data.timeline import Clock, Step, Ticks
from graphcast_ocean.errors import UserError
from graphcast_ocean.evaluation.baselines import Climatology
from graphcast_ocean.evaluation.contender import Block, Stream
from graphcast_ocean.geometry.grid import Grid, Points, match_coordinates
from graphcast_ocean.training.experiment import Experiment

if TYPE_CHECKING:
    from graphcast_ocean.model.ensemble import Ensemble
    from graphcast_ocean.model.model import Model

_DEFAULT_STEPS = 10


class RunForecast:
    def __init__(
        self,
        model: "Model",
        data: Data | None,
        steps: int | None,
        period: str | Period | None,
        parent: Data | None,
        ensemble: "Ensemble | None",
    ) -> None:
        """`period` is "train", "validation", "test", or a first and last time. Without `steps`, as many as fit."""
        stored = model.run.manifest.training.get("resolved")
        experiment = Experiment.stored(stored) if stored else None
        if data is None:
            if experiment is None:
                raise UserError(f"{model.folder} was imported and names no data. Give --data.")
            data, period = experiment.data, period or "test"
        self.model, self.period, self.sampler = model, period, model.sampler(data, parent)
        self.record = record = self.sampler.record
        self.variables, self.grid = record.channels.predicted, record.domain.points.grid
        self.boundary, self.split = record.channels.boundary, experiment.split if experiment else SplitSettings()
        self.step: Step | None = record.clock.step
        self.leads: Sequence[int] = range(1, (steps or self._default_steps()) + 1)
        self.ensemble, self.members = ensemble, ensemble.members if ensemble else 1
        self.folder: Path | None = model.folder

    def starts(self, clock: Clock, steps: int) -> Starts:
        record = self.record
        if (record.clock.unit, record.clock.timeline.calendar) != (clock.unit, clock.timeline.calendar):
            raise UserError(f"{self.folder} reads data with other times than the truth's. Give all the same --data.")
        ticks = self._ticks_to_score()
        starts, skipped = window_starts(record, ticks, steps, history_inside=False)
        if not len(starts):
            found = f"its frames run from {record.clock.stamps(ticks)}" if len(ticks) else "it has no frame"
            fewer = f"Ask for --steps {most} or fewer, or" if (most := self._most_steps(steps)) else "Give"
            raise UserError(
                f"No forecast of {steps} step{'s' * (steps > 1)} fits the period to be scored: {found}.\n"
                f"{fewer} a longer --period FIRST/LAST."
            )
        if skipped:
            log.warning(f"Skipped {skipped:,} starts whose windows span a gap in time.")
        return starts

    def _most_steps(self, limit: int) -> int:
        """Of the longest forecast that fits the period, up to `limit`."""
        ticks = self._ticks_to_score()

        def too_long(steps: int) -> bool:
            return not len(window_starts(self.record, ticks, steps, history_inside=False)[0])

        return bisect_left(range(1, limit + 1), True, key=too_long)

    def _default_steps(self) -> int:
        if 0 < (most := self._most_steps(_DEFAULT_STEPS)) < _DEFAULT_STEPS:
            log.warning(f"The period to be scored is short, so the forecasts end at step {most}.")
        return most or 1

    def _ticks_to_score(self) -> Ticks:
        clock, periods, period = self.record.clock, self.split.periods(), self.period
        if isinstance(period, str):
            if period not in periods:
                raise UserError(
                    f'The run has no "{period}" period (it has {", ".join(periods) or "none"}). '
                    "Give --period FIRST/LAST."
                )
            period = periods[period]
        if period:
            return ticks_in(clock, period)
        # Other data than the run's own: what follows the start of the test period, else whatever was not trained on.
        unseen = clock.ticks
        for name in periods.keys() - {"test"}:
            unseen = np.setdiff1d(unseen, ticks_in(clock, periods[name]))
        later = np.intersect1d(unseen, ticks_in(clock, (periods["test"][0], "9998"))) if "test" in periods else unseen
        return later if len(later) else unseen

    def stream(self, clock: Clock, starts: Starts, leads: Sequence[int], grid: Grid) -> Stream:
        rollout = self.model.rollout(self.sampler, starts, max(leads), ensemble=self.ensemble)
        steps, members = iter(rollout), range(self.members)
        made: dict[tuple[int, int, int], Float[np.ndarray, "predicted point"]] = {}
        """By start, member and lead."""

        def advance() -> None:
            frames = next(steps)
            if frames.lead in leads:
                places = product(range(len(starts))[frames.starts], members[frames.members or slice(None)])
                made.update({(*place, frames.lead): frame for place, frame in zip(places, frames.values, strict=True)})

        def blocks(size: int) -> Iterator[list[Block]]:
            """A run that forecasts more starts at once than the others keeps the rest until they are asked for."""
            for first, lead in product(range(0, len(starts), size), leads):
                wanted = range(first, min(first + size, len(starts)))
                while (wanted[-1], members[-1], lead) not in made:
                    advance()
                stacks = [np.stack([made.pop((start, member, lead)) for start in wanted]) for member in members]
                yield [partial(self._maps, values, grid) for values in stacks]
            # Lets the rollout close its progress bar.
            next(steps, None)

        return Stream(max(1, rollout.batch // self.members), True, blocks)

    def climatology(self, variables: Sequence[Variable], points: Points) -> Climatology | None:
        """The run's own, on the points that are scored. An imported run has none."""
        statistics = self.model.run.statistics
        if not statistics.years:
            return None
        coefficients = []
        for variable in variables:
            channels = self._channels(variable).ravel()
            wet = self.record.domain.mask[channels, None]
            terms = (np.where(wet[at], statistics.climatology[channel], np.nan) for at, channel in enumerate(channels))
            coefficients += [points.pack(self._on(points.grid, values)) for values in terms]
        return Climatology(statistics.cycle, np.stack(coefficients), statistics.years)

    def _channels(self, variable: Variable) -> Index:
        """Of the run's variable of that name, at the levels of this one; an angle has two rows."""
        own, span = next(pair for pair in with_spans(self.variables) if pair[0].name == variable.name)
        levels = own.vertical.find(variable.levels) if own.vertical else ONLY
        return np.arange(span.start, span.stop).reshape(-1, own.level_count)[:, levels]

    def _maps(self, values: Float[np.ndarray, "start predicted point"], grid: Grid, variable: Variable) -> Maps:
        channels = self._channels(variable).ravel()
        wet = self.record.domain.mask[channels]
        return self._on(grid, variable.physical(np.where(wet, values[:, channels], np.nan)))

    def _on(self, grid: Grid, values: Float[np.ndarray, "*n point"]) -> Float[np.ndarray, "*n lat lon"]:
        maps = self.record.domain.points.unpack(values)
        if grid is self.grid:
            return maps
        rows, columns = match_coordinates(grid.lat, self.grid.lat), match_coordinates(grid.lon, self.grid.lon)
        return maps.take(rows, axis=-2).take(columns, axis=-1)
