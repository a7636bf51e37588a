"""OceanBench's table for each system: RMSD of the state, of the mixed layer and of geostrophy, and particle drift."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.conventions import units_differ
from graphcast_ocean.data.field import ONLY, Maps
from graphcast_ocean.data.task import TaskSettings, variable_of
from graphcast_ocean.data.timeline import DAY, Step, Ticks
from graphcast_ocean.evaluation.cases import Cases, spoken, true_field
from graphcast_ocean.evaluation.contender import LARGEST_VALUE, OCEAN_NAMES, Block, ocean_name, read_maps
from graphcast_ocean.evaluation.ensembles import ensemble_mean
from graphcast_ocean.evaluation.oceanbench.geostrophy import Geostrophy
from graphcast_ocean.evaluation.oceanbench.mixed_layer import DEEPEST, MixedLayer
from graphcast_ocean.evaluation.oceanbench.particles import Particles, Positions, separation_km
from graphcast_ocean.evaluation.regions import whole_region
from graphcast_ocean.evaluation.scores import COLUMNS
from graphcast_ocean.evaluation.truth import Recent
from graphcast_ocean.model.submission import SCORED_DEPTHS, VARIABLES
from graphcast_ocean.parallel.compilation import use_compilation_cache

MIXED_LAYER, EASTWARD, NORTHWARD, DRIFT = "mixed_layer_depth", "geostrophic_u", "geostrophic_v", "lagrangian_drift"
Frame = dict[str, Float[np.ndarray, "level lat lon"]]


def diagnostics_for(cases: Cases) -> "Diagnostics | None":
    """None unless the steps are days, and the truth has some of OceanBench's quantities that a system has too."""
    if cases.clock.step != Step(seconds=DAY):
        return None
    ours: dict[str, dict[str, Variable]] = defaultdict(dict)
    theirs = {}
    for name, system in cases.systems.items():
        for variable in system.variables:
            short, field = ocean_name(variable), true_field(cases.truth, variable)
            if not (short and field) or (variable.levels and variable.level_kind != "depth"):
                continue
            given = (variable.attrs | field.attrs).get("units")
            if units_differ(given, VARIABLES[short][1]):
                cases.notes.append(
                    f'OceanBench\'s scores leave out "{variable.name}", which is not in {VARIABLES[short][1]}.'
                )
            elif short not in ours[name] or variable.name == short:
                ours[name][short] = variable
                theirs[short] = variable_of(cases.truth, field.name, "state", TaskSettings())
    return Diagnostics(cases, ours, theirs) if ours else None


class Diagnostics:
    """As in OceanBench, each system is scored on its own levels and cells, whatever the others have."""

    def __init__(
        self, cases: Cases, systems: Mapping[str, Mapping[str, Variable]], truth: Mapping[str, Variable]
    ) -> None:
        use_compilation_cache()
        self.cases, self.systems, self.truth = cases, systems, truth
        self._geostrophy, self._particles = Geostrophy(cases.grid), Particles(cases.grid)
        self._mixed_layer = cache(lambda depths: MixedLayer(cases.grid, np.array(depths)))
        frame_bytes = 4 * len(truth) * len(SCORED_DEPTHS) * int(np.prod(cases.grid.shape))
        self._true_frames = Recent(self._read_truth, cases.valid_ticks, frame_bytes)
        self._released: dict[str, Positions] = {}
        self._afloat: dict[tuple[str, int], tuple[int, list[Positions], list[Array]]] = {}
        """By system and start: the lead, and the forecast's and the truth's particles and currents then."""
        self._sums: dict[tuple[str, str, str, int], Float[np.ndarray, "2 level"]] = defaultdict(
            lambda: np.zeros((2, 1))
        )
        """By system, variable, metric and lead: the total over starts, and their number."""

    def add(self, own: slice, lead: int, blocks: Mapping[str, Sequence[Block]]) -> None:
        clock = self.cases.clock
        ticks = self.cases.starts[own] + lead * clock.stride
        timelines = [self.cases.truth.fields[variable.name].timeline for variable in self.truth.values()]
        known = np.flatnonzero(np.all([line.find(ticks, clock.unit) >= 0 for line in timelines if line], axis=0))
        if lead == self.cases.leads[0]:
            self._afloat.clear()
        if not len(known):
            return
        truths = self._true_frames(ticks[known])
        for name, variables in self.systems.items():
            for start, forecast, truth in zip(known, self._frames(variables, blocks[name], known), truths, strict=True):
                for quantity in (quantity for quantity in forecast if quantity in truth):
                    self._add_errors(name, quantity, lead, forecast[quantity], truth[quantity])
                if {"uo", "vo"} <= forecast.keys():
                    self._add_drift(name, int(start), lead, forecast, truth)

    def _read_truth(self, ticks: Ticks) -> Iterable[Frame]:
        for frame in self._frames(self.truth, [partial(self._true_maps, ticks)], range(len(ticks))):
            # A centred difference has a value on an island of one cell.
            for current in frame.keys() & {EASTWARD, NORTHWARD}:
                frame[current] = np.where(np.isnan(frame["zos"]), np.nan, frame[current])
            yield frame

    def _true_maps(self, ticks: Ticks, variable: Variable) -> Maps:
        field = self.cases.truth.fields[variable.name]
        assert field.timeline
        levels = field.levels.find(variable.levels) if field.levels else ONLY
        return read_maps(field, field.timeline.find(ticks, self.cases.clock.unit), levels, self.cases.grid)

    def _frames(
        self, variables: Mapping[str, Variable], members: Sequence[Block], starts: Iterable[int]
    ) -> Iterable[Frame]:
        """Every quantity that follows from these variables, for each of some starts of a block."""
        column = _mixed_layer_depths(variables)
        maps, picks = {}, {}
        for short in (short for short in OCEAN_NAMES if short in variables):
            nearest = nearest_levels(variables[short])
            levels = sorted({*nearest, *(column if short in ("thetao", "so") else ())})
            wanted = variables[short].replace(levels=tuple(levels))
            mean = ensemble_mean(wanted, [block(wanted) for block in members])
            maps[short] = np.where(np.abs(mean) < LARGEST_VALUE, mean, np.nan)
            picks[short] = np.searchsorted(levels, nearest) if levels else ONLY
        for start in starts:
            frame = {short: values[start, picks[short]] for short, values in maps.items()}
            if column:
                heat, salt = (maps[short][start, : len(column)] for short in ("thetao", "so"))
                frame[MIXED_LAYER] = self._mixed_layer(column)(heat, salt)[None]
            if "zos" in frame:
                frame[EASTWARD], frame[NORTHWARD] = np.asarray(self._geostrophy(frame["zos"][0]))[:, None]
            yield frame

    def _add_errors(self, system: str, quantity: str, lead: int, forecast: np.ndarray, truth: np.ndarray) -> None:
        weights = np.cos(np.deg2rad(self.cases.grid.lat))
        square, scored, wet = (np.asarray(rows, float) @ weights for rows in _row_sums(forecast, truth))
        with np.errstate(invalid="ignore"):
            self._add((system, quantity, "rmsd", lead), np.sqrt(square / scored))
            self._add((system, quantity, "missing_fraction", lead), 1 - scored / wet)

    def _add(self, key: tuple[str, str, str, int], values: Float[np.ndarray, "level"]) -> None:
        self._sums[key] = self._sums[key] + [np.where(np.isnan(values), 0, values), ~np.isnan(values)]

    def _add_drift(self, system: str, start: int, lead: int, forecast: Frame, truth: Frame) -> None:
        currents = [jnp.asarray(np.stack([frame["uo"][0], frame["vo"][0]])) for frame in (forecast, truth)]
        wet = np.isfinite(forecast.get("zos", forecast["uo"])[0])
        if lead == 1 and system not in self._released and wet.any():
            self._released[system] = self._particles.released(wet)
        if lead == 1 and system in self._released:
            self._afloat[system, start] = lead, [self._released[system]] * 2, currents
        elif (before := self._afloat.pop((system, start), None)) and before[0] == lead - 1:
            positions = list(map(self._particles.a_day_later, before[1], before[2], currents))
            self._afloat[system, start] = lead, positions, currents
            if (apart := separation_km(*positions))[np.isfinite(apart)].size:
                self._add((system, DRIFT, "deviation", lead), np.nanmean(apart, keepdims=True))

    def table(self) -> pd.DataFrame:
        """Each score is averaged over starts. `level` is OceanBench's depth, whichever level is nearest to it."""
        region = whole_region(self.cases.grid)
        rows = [
            (system, quantity, level, region, lead, metric, total / count)
            for (system, quantity, metric, lead), sums in self._sums.items()
            for level, total, count in zip(SCORED_DEPTHS if sums.shape[1] > 1 else [np.nan], *sums, strict=True)
            if count
        ]
        return pd.DataFrame(rows, columns=COLUMNS)

    def notes(self) -> list[str]:
        sides_by_swaps = defaultdict(list)
        for side, variables in [*((spoken(name), own) for name, own in self.systems.items()), ("the data", self.truth)]:
            swaps = {
                f"{found:.3g} m for {wanted:.3g} m": None
                for variable in variables.values()
                for found, wanted in zip(nearest_levels(variable), SCORED_DEPTHS, strict=False)
                if abs(found - wanted) > 0.01 * wanted + 0.01
            }
            sides_by_swaps[", ".join(swaps)].append(side)
        notes = [
            f"OceanBench takes the nearest level, which in {' and '.join(sides)} is {swapped}."
            for swapped, sides in sides_by_swaps.items()
            if swapped
        ]
        notes += [
            f"OceanBench's scores of {spoken(name)} include its rim, which it is given and does not predict."
            for name in self.systems
            if self.cases.systems[name].boundary
        ]
        table = self.table()
        holes = table[(table.metric == "missing_fraction") & (table.value > 1e-9)].groupby("system").value.max()
        return notes + [
            f"OceanBench's scores of {spoken(str(name))} leave out up to {100 * share:.3g}% of the wet area, "
            "where it has no value."
            for name, share in holes.items()
        ]


def nearest_levels(variable: Variable) -> list[float]:
    return [min(variable.levels, key=lambda level: abs(level - depth)) for depth in SCORED_DEPTHS if variable.levels]


def _mixed_layer_depths(variables: Mapping[str, Variable]) -> tuple[float, ...]:
    """Nothing unless temperature and salinity have the same levels above the limit. Two could give only one answer."""
    heat, salt = (
        tuple(level for level in variables[short].levels if level <= DEEPEST) if short in variables else ()
        for short in ("thetao", "so")
    )
    return heat if heat == salt and len(heat) > 2 else ()


@jax.jit
def _row_sums(
    forecast: Float[Array, "level lat lon"], truth: Float[Array, "level lat lon"]
) -> tuple[Float[Array, "level lat"], ...]:
    """Float32 adds up a row accurately; the rows are then added in float64."""
    error = forecast - truth
    scored = ~jnp.isnan(error)
    return jnp.where(scored, error**2, 0).sum(axis=-1), scored.sum(axis=-1), (~jnp.isnan(truth)).sum(axis=-1)
