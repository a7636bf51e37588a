"""Forcings that follow from time and place alone."""

import numpy as np
from jaxtyping import Float

from graphcast_ocean.data.timeline import Clock, Ticks
from graphcast_ocean.geometry.grid import Points

SOLAR_CONSTANT = 1361.0
ERA5_SOLAR = "toa_incident_solar_radiation"
# The mean and spread by which each is normalised. Fixed, since a short record shows only part of a cycle.
COMPUTED = {
    "year_progress_sin": (0.0, 0.7),
    "year_progress_cos": (0.0, 0.7),
    "day_progress_sin": (0.0, 0.7),
    "day_progress_cos": (0.0, 0.7),
    "solar_radiation": (340.0, 300.0),
    "solar_zenith_cos": (0.0, 0.6),
    **dict.fromkeys(("coordinates_x", "coordinates_y", "coordinates_z"), (0.0, 0.6)),
    ERA5_SOLAR: (340.0 * 3600, 400.0 * 3600),
}
_J2000_DAYS = 10_957.5


def computed_forcing(name: str, clock: Clock, ticks: Ticks, points: Points) -> Float[np.ndarray, "time #point"]:
    """`solar_radiation` is the mean over the step in W/m²; ERA5's is the last hour's total in J/m²."""
    if name == "solar_radiation":
        return mean_solar_radiation(clock.solar_days(ticks), min(clock.step.days, 1), points)
    if name == ERA5_SOLAR:
        return 3600 * mean_solar_radiation(clock.solar_days(ticks), 1 / 24, points)
    if name == "solar_zenith_cos":
        return cos_solar_zenith(clock.solar_days(ticks), points)
    if name.startswith("coordinates"):
        return points.vectors[None, :, "xyz".index(name[-1])]
    wave = np.sin if name.endswith("sin") else np.cos
    if name.startswith("year"):
        return wave(2 * np.pi * (clock.years(ticks) % 1))[:, None]
    return wave(2 * np.pi * (clock.days(ticks)[:, None] % 1 + points.grid.lon / 360))[:, points.columns]


def cos_solar_zenith(days: Float[np.ndarray, "time"], points: Points) -> Float[np.ndarray, "time point"]:
    """Negative at night. `days` are since 1970."""
    declination, equation_of_time, _ = (part[:, None] for part in _sun(days))
    lat, since_midnight = np.deg2rad(points.lat), 2 * np.pi * (days[:, None] % 1 + points.lon / 360) + equation_of_time
    return np.sin(lat) * np.sin(declination) - np.cos(lat) * np.cos(declination) * np.cos(since_midnight)


def mean_solar_radiation(
    ends: Float[np.ndarray, "time"], duration: float, points: Points
) -> Float[np.ndarray, "time point"]:
    """Sunlight at the top of the atmosphere over `duration` days, up to `ends` in days since 1970."""
    declination, equation_of_time, distance = (part[:, None] for part in _sun(ends - duration / 2))
    lat = np.deg2rad(points.grid.lat)
    # The sine of the sun's height is steady + swing × cos(hour angle), which integrates exactly.
    steady, swing = np.sin(lat) * np.sin(declination), np.cos(lat) * np.cos(declination)
    sunset = np.arccos((-steady / swing.clip(1e-12)).clip(-1, 1))
    whole_day = 2 * (steady * sunset + swing * np.sin(sunset))
    steady, swing, sunset, whole_day = (part[:, points.rows] for part in (steady, swing, sunset, whole_day))

    def received_until(days: Float[np.ndarray, "time"]) -> Float[np.ndarray, "time point"]:
        since_midnight = 2 * np.pi * (days[:, None] + points.grid.lon / 360) + equation_of_time
        turns, angle = (part[:, points.columns] for part in np.divmod(since_midnight, 2 * np.pi))
        hour_angle = (angle - np.pi).clip(-sunset, sunset)
        return turns * whole_day + steady * hour_angle + swing * np.sin(hour_angle)

    received = received_until(ends % 1) - received_until(ends % 1 - duration)
    return SOLAR_CONSTANT / distance**2 * received.clip(0) / (2 * np.pi * duration)


def _sun(days: Float[np.ndarray, "time"]) -> tuple[Float[np.ndarray, "time"], ...]:
    """Declination and equation of time in radians, and distance in astronomical units; good to 0.01°."""
    since_2000 = days - _J2000_DAYS
    mean_longitude = np.deg2rad(280.460 + 0.9856474 * since_2000)
    anomaly = np.deg2rad(357.528 + 0.9856003 * since_2000)
    longitude = mean_longitude + np.deg2rad(1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
    tilt = np.deg2rad(23.439 - 4e-7 * since_2000)
    right_ascension = np.arctan2(np.cos(tilt) * np.sin(longitude), np.cos(longitude))
    return (
        np.arcsin(np.sin(tilt) * np.sin(longitude)),
        (mean_longitude - right_ascension + np.pi) % (2 * np.pi) - np.pi,
        1.00014 - 0.01671 * np.cos(anomaly) - 0.00014 * np.cos(2 * anomaly),
    )
