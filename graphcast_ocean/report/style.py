"""Colours, line styles, units and numbers as the report shows them."""

import base64
import re
from collections.abc import Sequence
from typing import NamedTuple

import cmocean
import numpy as np
from matplotlib.colors import Colormap

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.data.conventions import standard_name, synonyms
from graphcast_ocean.data.timeline import Step
from graphcast_ocean.data.vertical import LEVEL_ATTRIBUTES
from graphcast_ocean.evaluation.baselines import ANOMALY_PERSISTENCE, CLIMATOLOGY, DAMPED, PERSISTENCE
from graphcast_ocean.evaluation.contender import OCEAN_NAMES
from graphcast_ocean.evaluation.spectra import TRUTH


class Line(NamedTuple):
    colour: str
    width: float
    dashes: tuple[float, ...] = ()


# After Okabe and Ito, so that readers who confuse red and green can tell them apart.
_FORECASTERS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5e3c99")
_OTHERS = {
    TRUTH: Line("#111111", 1.4),
    PERSISTENCE: Line("#8a8f98", 1.3, (5, 2)),
    CLIMATOLOGY: Line("#6f8f3f", 1.5, (1, 1.6)),
    ANOMALY_PERSISTENCE: Line("#b08968", 1.3, (5, 1.5, 1, 1.5)),
    DAMPED: Line("#3d3d4e", 1.3, (2.5, 1.5)),
}
_COLOUR_MAPS = {
    r"ice": "ice",
    r"temperature|^sst$|^air$": "thermal",
    r"salinity": "haline",
    r"mixed_layer|^mlotst$|depth": "deep",
    r"precipitation|humidity": "rain",
    r"velocity|wind": "delta",
    r"sea_surface_height|^adt$|^sla$": "curl",
    r"wave|speed|^swh$": "speed",
}
_DIVERGING = ("delta", "curl")
_UNITS = {
    r"deg(ree)?s?[ _]?C(elsius)?": "°C",
    r"deg(ree)?s?[ _]?K": "K",
    r"m s(\*\*|\^)?-1": "m/s",
    r"m(\*\*|\^)?2 s(\*\*|\^)?-2": "m²/s²",
    r"1e-3|0\.001": "10⁻³",
    r"1": "",
}


def lines(forecasters: Sequence[str]) -> dict[str, Line]:
    count = len(_FORECASTERS)
    own = {
        name: Line(_FORECASTERS[at % count], 2.2, (3, at // count) * (at >= count))
        for at, name in enumerate(forecasters)
    }
    return own | _OTHERS


def colour_scale(variable: Variable, values: np.ndarray) -> tuple[Colormap, float, float]:
    """The customary map for the quantity, and the range that holds nearly all the values."""
    if variable.angle:
        return cmocean.cm.phase, 0, 360
    called = [*synonyms(variable.name), standard_name(variable.attrs), OCEAN_NAMES.get(variable.name, "")]
    fitting = (name for pattern, name in _COLOUR_MAPS.items() if any(re.search(pattern, other) for other in called))
    name = next((name for name in fitting if name != "ice" or variable.is_sea_ice), "dense")
    low, high = np.percentile(values, [0.5, 99.5]).tolist() if values.size else (0, 1)
    if name in _DIVERGING and low < 0 < high:
        low, high = -max(-low, high), max(-low, high)
    elif name in _DIVERGING:
        name = "dense"
    return cmocean.cm.cmap_d[name], low, high if high > low else low + 1


def units(variable: Variable) -> str:
    text = variable.attrs.get("units", "")
    return next((pretty for pattern, pretty in _UNITS.items() if re.fullmatch(pattern, text)), text)


def level_name(variable: Variable, level: int) -> str:
    """Empty for a variable without levels."""
    unit = LEVEL_ATTRIBUTES[variable.level_kind].get("units", "")
    return f"{variable.levels[level]:.4g}\N{NO-BREAK SPACE}{unit}".strip() if variable.levels else ""


def lead_scale(step: Step) -> tuple[float, str]:
    """How many of which unit of time a step is."""
    if step.unit == "second":
        return step.seconds / 3600, "hours"
    return step.ticks(step.unit), f"{step.unit}s"


def number(value: float) -> str:
    """Three significant digits, without an exponent where that is short."""
    if not np.isfinite(value):
        return ""
    text = f"{value:,.0f}" if 99.95 <= abs(value) < 1e6 else f"{value:#.3g}" if value else "0"
    return text.replace("-", "−")


def embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
