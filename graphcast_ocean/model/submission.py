"""A forecast as OceanBench takes a challenger: its dates, names, grid and depths."""

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from graphcast_ocean.console import log
from graphcast_ocean.data.channels import Channels, Variable
from graphcast_ocean.data.conventions import standard_name, units_differ
from graphcast_ocean.data.issues import FIRST_DAY
from graphcast_ocean.data.labelled import LAT_ATTRIBUTES, LON_ATTRIBUTES
from graphcast_ocean.data.record import Record
from graphcast_ocean.data.resampling import Regridder, mean_of_valid
from graphcast_ocean.data.samples import Starts
from graphcast_ocean.data.timeline import DAY, Timeline
from graphcast_ocean.data.vertical import LEVEL_ATTRIBUTES, Levels, all_levels
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Grid, match_coordinates
from graphcast_ocean.model.layouts import Layout, Output, Predictions, padded, point_at

STEPS = 10
# The forecasts' first days are the Wednesdays of 2024, so their last inputs are the Tuesdays.
STARTS = list(pd.date_range("2024-01-02", "2024-12-24", freq="7D").strftime("%Y-%m-%d"))
SCORED_DEPTHS = (0.494025, 47.37369, 92.32607, 222.4752, 318.1274, 541.0889)
VARIABLES = {
    "thetao": ("sea_water_potential_temperature", "degrees_C"),
    "so": ("sea_water_salinity", "1e-3"),
    "uo": ("eastward_sea_water_velocity", "m s-1"),
    "vo": ("northward_sea_water_velocity", "m s-1"),
    "zos": ("sea_surface_height_above_geoid", "m"),
}
# For each track: cells per degree, the first latitude, the number of rows, and the first longitude.
_TRACKS = ((1, -79.5, 170, -179.5), (4, -78.0, 672, -180.0), (12, -80.0, 2041, -180.0))
# Metres. A top level this shallow lies in the mixed layer, and stands for the surface.
_SURFACE_LAYER = 10.0


def submitted_variables(channels: Channels) -> dict[str, Variable]:
    """Refuses a model that OceanBench cannot score."""
    if channels.step != "1d":
        raise UserError(f"OceanBench scores daily forecasts, but the model steps by {channels.step}.")
    found = {}
    for name, (standard, units) in VARIABLES.items():
        alike = [v for v in channels.predicted if v.name == name or standard_name(v.attrs) == standard]
        alike = [v for v in alike if (not v.levels if name == "zos" else v.level_kind == "depth")]
        if not alike:
            raise UserError(
                f'OceanBench scores thetao, so, uo and vo by depth, and zos, but the model predicts no such "{name}".'
            )
        found[name] = max(alike, key=lambda variable: variable.name == name)
        if units_differ(found[name].attrs.get("units"), units):
            raise UserError(f'OceanBench needs "{name}" in {units}, but the model has {found[name].attrs["units"]}.')
    return found


def track_axes(grid: Grid) -> tuple[Float[np.ndarray, "lat"], Float[np.ndarray, "lon"]]:
    """The grid of the track nearest in spacing; for a regional model, the part that it covers."""
    per_degree, south, rows, west = min(_TRACKS, key=lambda track: abs(np.log(track[0] * grid.spacing)))
    lat, lon = south + np.arange(rows) / per_degree, west + np.arange(360 * per_degree) / per_degree
    if not grid.is_periodic:
        lat = lat[grid.cells_at(lat, np.full(len(lat), grid.lon[0])) >= 0]
        lon = lon[grid.cells_at(np.full(len(lon), grid.lat[1]), lon) >= 0]
    if min(len(lat), len(lon)) < 2:
        raise UserError(f"The model's grid ({grid}) holds fewer than 2 × 2 cells of OceanBench's.")
    return lat, lon


def at_depths(
    columns: Float[np.ndarray, "batch level+1 point"], own: Levels, depths: Float[np.ndarray, "depth"]
) -> Float[np.ndarray, "batch depth point"]:
    """Linear between levels. Over a seabed that lies between two levels, the upper one's value goes on down.

    The last level of `columns` is NaN, which is what a depth beyond the model's levels gets.
    """
    result = columns[:, own.find(depths)]
    for index in np.flatnonzero(own.find(depths) < 0):
        below = int(np.searchsorted(own.values, depths[index]))
        if 0 < below < len(own):
            upper, lower = columns[:, below - 1], columns[:, below]
            share = float((depths[index] - own.values[below - 1]) / (own.values[below] - own.values[below - 1]))
            result[:, index] = np.where(np.isnan(lower), upper, upper + share * (lower - upper))
        elif below == 0 and own.values[0] <= _SURFACE_LAYER:
            result[:, index] = columns[:, 0]
    return result


class _Unpacker:
    """From wet points to the track's cells: picked where the model has those cells, and otherwise regridded."""

    def __init__(self, record: Record, lat: Float[np.ndarray, "lat"], lon: Float[np.ndarray, "lon"]) -> None:
        points, track = record.domain.points, Grid.from_coordinates(lat, lon)
        grid, self.weights = points.grid, None
        inside = lat[(lat >= grid.lat[0]) & (lat <= grid.lat[-1])]
        if Grid.from_coordinates(inside, lon).find_in(grid.lat, grid.lon) is None:
            regridder = Regridder(grid, track, "conservative" if grid.spacing < 0.9 * track.spacing else "linear")
            self.weights = regridder.rows, regridder.columns[match_coordinates(lon, track.lon)]
            log.info(f"Regridding the forecast to OceanBench's {track}.")
            lat, lon = grid.lat, grid.lon
        self.at = point_at(points, lat, lon)

    def __call__(self, values: Float[np.ndarray, "*n point+1"]) -> Float[np.ndarray, "*n lat lon"]:
        maps = values.take(self.at, axis=-1)
        if self.weights is None:
            return maps
        regridded = np.array([mean_of_valid(one, *self.weights) for one in maps.reshape(-1, *self.at.shape)], "f4")
        return regridded.reshape(*values.shape[:-1], *regridded.shape[1:])


def oceanbench_layout(record: Record, starts: Starts, steps: int) -> Layout:
    variables = submitted_variables(record.channels)
    if (calendar := record.clock.timeline.calendar) != "standard":
        raise UserError(f"OceanBench's dates are real ones, but {record.archive.name} has the {calendar} calendar.")
    first_days = Timeline((starts + 1) * DAY).index.as_unit("ns")
    if (other := first_days[first_days.day_name() != "Wednesday"]).size:
        log.warning(
            f"OceanBench's references start on Wednesdays, but a forecast here first predicts {other[0]:%A %Y-%m-%d}. "
            "The start is the last input, the day before."
        )
    verticals = [variable.vertical for variable in variables.values() if variable.vertical]
    native = all_levels(verticals, "The forecast")
    # Mixed-layer depth is found among the forecast's own levels, so those go with the six that are scored.
    depths = np.sort([*native.values, *np.array(SCORED_DEPTHS)[native.find(SCORED_DEPTHS) < 0]])
    _warn_of_missing_depths(verticals)
    lat, lon = track_axes(record.domain.points.grid)
    unpacked = _Unpacker(record, lat, lon)

    def output(name: str, variable: Variable) -> Output:
        def maps(values: Predictions) -> Float[np.ndarray, "batch *depth lat lon"]:
            columns = padded(record, variable, values)
            return unpacked(at_depths(columns, variable.vertical, depths) if variable.vertical else columns[:, 0])

        attrs = dict(zip(("standard_name", "units"), VARIABLES[name], strict=True))
        return Output((*["depth"] * bool(variable.levels), "latitude", "longitude"), attrs, maps)

    coords = {
        FIRST_DAY: first_days,
        "lead_day_index": np.arange(steps),
        "depth": ("depth", depths.astype(np.float32), LEVEL_ATTRIBUTES["depth"]),
        "latitude": ("latitude", lat, LAT_ATTRIBUTES),
        "longitude": ("longitude", lon, LON_ATTRIBUTES),
    }
    outputs = {name: output(name, variable) for name, variable in variables.items()}
    return Layout(xr.Dataset(coords=coords), (FIRST_DAY, "lead_day_index"), outputs, "depth")


def _warn_of_missing_depths(verticals: list[Levels]) -> None:
    scored = np.array(SCORED_DEPTHS)
    columns = (at_depths(np.append(np.ones(len(own)), np.nan)[None, :, None], own, scored) for own in verticals)
    if (missing := np.isnan(sum(columns)).ravel()).any():
        log.warning(f"The model's levels do not reach OceanBench's {Levels.of('depth', scored[missing])}: left NaN.")
