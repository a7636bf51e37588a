"""What is known about variables from their names and attributes in CF, ERA5 and Copernicus Marine."""

import logging
import re
from collections.abc import Mapping
from typing import Any

Attributes = Mapping[str, Any]

# Names that ERA5's archives and ARCO-OCEAN use for one quantity. Many of these have no CF standard name.
_SYNONYMS = [
    ("temperature", "t"),
    ("geopotential", "z"),
    ("geopotential_at_surface", "z"),
    ("u_component_of_wind", "u"),
    ("v_component_of_wind", "v"),
    ("vertical_velocity", "w"),
    ("specific_humidity", "q"),
    ("2m_temperature", "t2m", "2t"),
    ("2m_dewpoint_temperature", "d2m", "2d"),
    ("10m_u_component_of_wind", "u10", "10u"),
    ("10m_v_component_of_wind", "v10", "10v"),
    ("mean_sea_level_pressure", "msl"),
    ("surface_pressure", "sp"),
    ("total_precipitation", "tp"),
    ("surface_solar_radiation_downwards", "ssrd"),
    ("surface_thermal_radiation_downwards", "strd"),
    ("toa_incident_solar_radiation", "tisr"),
    ("land_sea_mask", "lsm"),
    ("sea_surface_temperature", "sst"),
    ("deptho", "glorys_deptho"),
]
_ACCUMULATED = {
    "total_precipitation",
    "surface_solar_radiation_downwards",
    "surface_thermal_radiation_downwards",
}
_OCEAN = {"thetao", "so", "uo", "vo", "wo", "zos", "mlotst", "bottomT", "deptho", "glorys_deptho"}
_WAVES = {"swh", "swp", "mwd", "usd", "vsd", "waverys_deptho"}
_ICE_FRACTIONS = {"siconc", "sea_ice_cover", "sea_ice_area_fraction"}
_ICE_THICKNESSES = {"sithick", "sea_ice_thickness"}
_ICE_DRIFT = {"usi", "vsi", "eastward_sea_ice_velocity", "northward_sea_ice_velocity"}
_RAIN = {"precipitation_amount", "precipitation_flux", "lwe_thickness_of_precipitation_amount", "precip"}
_RIVERS = {"dis24", "avg_dis", "water_volume_transport_in_river_channel"}
# The same practical salinity goes by all of these.
_SALINITY_UNITS = {"psu", "pss-78", "1e-3", "0.001", "ppt", "1", "g/kg", "g kg-1"}
# Pint reads only some of the spellings in use, and not Copernicus Marine's "degrees_C".
_TEMPERATURE = re.compile(r"^(?:deg(?:ree)?s?[ _.]*|°)?(c|k)(?:elsius|elvin)?$", re.IGNORECASE)
_GRAPHCAST_LIGHT = {"10m_u_component_of_wind", "10m_v_component_of_wind", "mean_sea_level_pressure"}


def standard_name(attrs: Attributes) -> str:
    name = str(attrs.get("standard_name", ""))
    return "" if name == "unknown" else name


def synonyms(name: str) -> list[str]:
    """The name itself first."""
    return [name, *(other for group in _SYNONYMS if name in group for other in group if other != name)]


def long_name(name: str, on_pressure_levels: bool) -> str:
    """The name in ERA5's public archives. A single letter is known only on pressure levels."""
    groups = (group for group in _SYNONYMS if name in group and (on_pressure_levels or len(name) > 1))
    return next(groups, (name,))[0]


def _called(name: str, attrs: Attributes) -> set[str]:
    return {*synonyms(name), standard_name(attrs)}


def is_sea_ice(name: str, attrs: Attributes) -> bool:
    return bool(_called(name, attrs) & (_ICE_FRACTIONS | _ICE_THICKNESSES | _ICE_DRIFT))


def is_wave(name: str, attrs: Attributes) -> bool:
    return name in _WAVES or "_wave_" in standard_name(attrs)


def is_marine(name: str, attrs: Attributes) -> bool:
    named_so = re.search(r"^(sea_|ocean_)|_sea_water_", standard_name(attrs)) and "mask" not in standard_name(attrs)
    return name in _OCEAN or bool(named_so) or is_sea_ice(name, attrs) or is_wave(name, attrs)


def is_angle(name: str, attrs: Attributes) -> bool:
    return name in ("mwd", "mean_wave_direction") or standard_name(attrs).endswith(("from_direction", "to_direction"))


def is_river(name: str, attrs: Attributes) -> bool:
    return bool(_called(name, attrs) & _RIVERS)


def is_accumulation(name: str, attrs: Attributes) -> bool:
    """Whether a frame holds a total since the frame before, so that a longer step must add frames up."""
    called = _called(name, attrs)
    # GraphCast reads the last hour's sunlight whatever its step, and `…_6hr` totals overlap in hourly data.
    if "toa_incident_solar_radiation" in called or re.search(r"_\d+hr$", name):
        return False
    marked = attrs.get("GRIB_stepType") == "accum" or "time: sum" in str(attrs.get("cell_methods"))
    return marked or bool(called & _ACCUMULATED)


def _is_rain(name: str, attrs: Attributes) -> bool:
    return any(other.startswith("total_precipitation") or other in _RAIN for other in _called(name, attrs))


def physical_bounds(name: str, attrs: Attributes) -> tuple[float, ...]:
    """Nothing, a lower bound, or both bounds."""
    called = _called(name, attrs)
    if called & _ICE_FRACTIONS:
        return 0.0, 100.0 if attrs.get("units") in ("%", "percent") else 1.0
    return (0.0,) if called & _ICE_THICKNESSES or _is_rain(name, attrs) else ()


def graphcast_weight(name: str) -> float:
    """The weight of a variable in GraphCast's loss."""
    return 0.1 if name in _GRAPHCAST_LIGHT or name == "total_precipitation_6hr" else 1.0


def units_differ(one: object, other: object) -> bool:
    """False where either is absent or unreadable; the size of the values is checked as well."""
    # A file may give the number 1 for the text "1".
    first, second = ("" if given is None else str(given) for given in (one, other))
    if not first or not second or {first.lower(), second.lower()} <= _SALINITY_UNITS:
        return False
    first, second = (_TEMPERATURE.sub(lambda found: f"deg{found[1].upper()}", text.strip()) for text in (first, second))
    if first == second:
        return False
    logging.getLogger("pint.util").setLevel(logging.ERROR)
    from cf_xarray.units import units

    try:
        ones = [units.Quantity(1.0, text) for text in (first, second)]
    except Exception:  # Pint raises errors of many kinds for text that it cannot parse.
        return False
    return not ones[0].is_compatible_with(ones[1]) or abs(ones[0].to(ones[1].units).magnitude - 1) > 1e-6
