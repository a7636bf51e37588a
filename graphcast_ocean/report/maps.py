"""The first start's maps as one small image for each lead and system, and the coast to lay over them."""

import io
from typing import Any, NamedTuple

import cmocean
import contourpy
import numpy as np
import shapely
from jaxtyping import Bool, Float
from matplotlib.colors import Colormap, to_hex
from matplotlib.ticker import MaxNLocator
from PIL import Image

from graphcast_ocean.evaluation.contender import LARGEST_VALUE
from graphcast_ocean.evaluation.spectra import TRUTH
from graphcast_ocean.evaluation.terms import difference
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.geometry.sphere import wrapped
from graphcast_ocean.report.sections import Section
from graphcast_ocean.report.style import colour_scale, embedded, lead_scale

# More shades would not be seen, and would make the page larger.
_SHADES = 63
LAND, MISSING = "#cfcac0", "#ff00ff"
_RELIEF_SPACING, _COAST_PIXELS = 0.25, 480
FRAME = 1000
"""The coast is drawn in a square of this size, which the page stretches over a map."""


class Scale(NamedTuple):
    colours: Colormap
    low: float
    high: float

    def bar(self) -> dict[str, Any]:
        ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        return {
            "gradient": ", ".join(to_hex(colour) for colour in self.colours(np.linspace(0, 1, 17))),
            "ticks": [
                (100 * (tick - self.low) / (self.high - self.low), f"{tick + 0:.6g}".replace("-", "−"))
                for tick in ticks
                if self.low <= tick <= self.high
            ],
        }

    def image(self, values: Float[np.ndarray, "row column"], sea: Bool[np.ndarray, "row column"]) -> str:
        present = np.abs(values) < LARGEST_VALUE
        shade = ((np.where(present, values, 0) - self.low) / (self.high - self.low) * _SHADES).clip(0, _SHADES - 1)
        picture = Image.fromarray(np.where(present, shade, _SHADES + sea).astype(np.uint8)[::-1])
        shades = self.colours((np.arange(_SHADES) + 0.5) / _SHADES, bytes=True)[:, :3]
        picture.putpalette(shades.tobytes() + bytes.fromhex(LAND[1:] + MISSING[1:]))
        picture.save(content := io.BytesIO(), "png")
        return embedded(content.getvalue(), "png")


def map_frames(section: Section) -> dict[str, Any]:
    """The colours stay the same from lead to lead, so that the growth of the error shows."""
    cases, variable, examples = section.verification.cases, section.variable, section.sums.examples
    fields = {
        lead: maps
        | {(name, TRUTH): difference(variable, maps[name], maps[TRUTH]) for name in cases.systems if TRUTH in maps}
        for lead, maps in examples.maps.items()
    }
    shown = [maps[TRUTH] for maps in fields.values() if TRUTH in maps] or list(fields[cases.leads[0]].values())
    errors = np.abs(
        _present(
            [
                values
                for maps in fields.values()
                for key, values in maps.items()
                if key not in examples.maps[cases.leads[0]] and key != TRUTH
            ]
        )
    )
    reach = float(np.percentile(errors, 99) or errors.max() or 1) if errors.size else 1
    scale, error_scale = Scale(*colour_scale(variable, _present(shown))), Scale(cmocean.cm.balance, -reach, reach)
    length, unit = lead_scale(cases.clock.step)
    frames = []
    for lead, maps in fields.items():
        images = {
            key: (scale if isinstance(key, str) else error_scale).image(own, examples.sea) for key, own in maps.items()
        }
        span = f"{lead * length:g} {unit.removesuffix('s') if lead * length == 1 else unit}"
        valid = cases.clock.label(cases.starts[0] + lead * cases.clock.stride)
        frames.append(
            {
                "label": f"Lead {lead} ({span}), valid {valid}",
                "truth": images.get(TRUTH),
                "systems": [(name, images[name], images.get((name, TRUTH))) for name in cases.systems],
            }
        )
    holes = any(
        (~(np.abs(own) < LARGEST_VALUE) & examples.sea).any() for maps in fields.values() for own in maps.values()
    )
    return {"frames": frames, "scale": scale.bar(), "error_scale": error_scale.bar(), "holes": holes}


def _present(maps: list[np.ndarray]) -> Float[np.ndarray, "n"]:
    values = np.ravel(maps)
    return values[np.abs(values) < LARGEST_VALUE]


def map_outline(grid: Grid, wet: Bool[np.ndarray, "lat lon"]) -> dict[str, Any]:
    """What all maps share: their shape, the coast, and the labels of parallels and meridians."""
    (south, north), (west, east) = grid.lat_bounds[[0, -1]], grid.lon_bounds[[0, -1]]
    narrowing = np.cos(np.deg2rad(min(abs(south + north) / 2, 70)))
    return {
        "aspect": float(np.clip(narrowing * (east - west) / (north - south), 0.6, 6)),
        "coast": _coast(grid, wet),
        "parallels": _graticule(south, north, "N", "S"),
        "meridians": _graticule(west, east, "E", "W"),
    }


def _coast(grid: Grid, wet: Bool[np.ndarray, "lat lon"]) -> str:
    """An SVG path: from the built-in relief, unless the data's own land is at least as fine."""
    lat, lon = (np.linspace(bounds[0], bounds[-1], _COAST_PIXELS + 1) for bounds in (grid.lat_bounds, grid.lon_bounds))
    pixels = Grid((lat[1:] + lat[:-1]) / 2, (lon[1:] + lon[:-1]) / 2)
    if grid.spacing <= 1.01 * _RELIEF_SPACING and not wet.all():
        sea = wet[
            np.ix_(np.searchsorted(grid.lat_bounds, pixels.lat) - 1, np.searchsorted(grid.lon_bounds, pixels.lon) - 1)
        ]
    else:
        sea = ocean_depth(pixels) > 0
    places = (np.arange(_COAST_PIXELS) + 0.5) * FRAME / _COAST_PIXELS
    contours: Any = contourpy.contour_generator(places, places[::-1], sea.astype(float)).lines(0.5)
    outlines = (shapely.LineString(points).simplify(1).coords for points in contours if len(points) > 8)
    return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in outline) for outline in outlines)


def _graticule(first: float, last: float, positive: str, negative: str) -> list[tuple[float, str]]:
    """Per cent of the way along the axis, and the label there."""
    steps = [1, 2, 5, 10] if last - first < 100 else [3, 6, 9]
    ticks, margin = MaxNLocator(4, steps=steps).tick_values(first, last), 0.06 * (last - first)
    return [
        (
            100 * (tick - first) / (last - first),
            f"{abs(angle):g}°{'' if angle % 180 == 0 else positive if angle > 0 else negative}",
        )
        for tick, angle in zip(ticks, wrapped(np.asarray(ticks)).round(6), strict=True)
        if first + margin <= tick <= last - margin
    ]
