"""Score curves and maps, as images that a page can embed."""

import base64
import io
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.evaluation.scores import difference
from graphcast_ocean.evaluation.verification import MODEL, Example, Verification
from graphcast_ocean.geometry.grid import Grid
from graphcast_ocean.report.verdict import by_lead, system_name

_STYLES: dict[str, dict[str, Any]] = {
    MODEL: {"color": "#0b5fa5", "linewidth": 2.4, "zorder": 3},
    "persistence": {"color": "#777777", "linestyle": "--"},
    "climatology": {"color": "#2e8b57", "linestyle": ":"},
    "anomaly_persistence": {"color": "#d9822b", "linestyle": "-."},
}
# Units come from users' files, so a dollar sign in them is not mathematics.
_SETTINGS: Any = {"text.parse_math": False, "font.size": 9.5, "axes.spines.top": False, "axes.spines.right": False}
_LAND = "#cfcac0"


@mpl.rc_context(_SETTINGS)
def score_curves(verification: Verification, variable: Variable) -> str:
    units = f" ({variable.attrs['units']})" if "units" in variable.attrs else ""
    titles = {"rmse": f"RMSE{units}", "bias": f"Bias{units}", "acc": "Anomaly correlation"}
    tables = {
        title: table
        for metric, title in titles.items()
        if not (table := by_lead(verification.scores, variable.name, metric)).empty
    }
    figure = Figure(figsize=(11, 3.1), layout="constrained")
    for axes, (title, table) in zip(np.atleast_1d(figure.subplots(1, len(tables))), tables.items(), strict=True):
        for system, values in table.items():
            axes.plot(
                values,
                marker="o",
                markersize=3,
                label=system_name(str(system), verification),
                **_STYLES[str(system)],
            )
        axes.set(title=title, xlabel=f"Lead (steps of {verification.step})")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylim(bottom=0)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return _embedded(figure)


@mpl.rc_context(_SETTINGS)
def example_maps(example: Example, variable: Variable, grid: Grid) -> str:
    error = difference(variable, example.forecast, example.truth)
    (low, high), reach = (
        np.nanpercentile(example.truth, [0.5, 99.5]),
        np.nanpercentile(np.abs(error), 99) or 1.0,
    )
    if variable.angle:
        colours = "twilight", 0, 360
    elif low < 0 < high and max(-low, high) < 3 * min(-low, high):
        colours = "PuOr_r", -max(-low, high), max(-low, high)
    else:
        colours = "viridis", low, high
    stretch = 1 / np.cos(np.deg2rad(min(abs(grid.lat.mean()), 70)))
    height = np.clip(3.4 * stretch * np.ptp(grid.lat_bounds) / np.ptp(grid.lon_bounds), 0.8, 4)
    figure = Figure(figsize=(11, height + 1.2), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    images = []
    for axes, title, values, (name, bottom, top) in zip(
        panels,
        ("Truth", "Forecast", "Forecast − truth"),
        (example.truth, example.forecast, error),
        (colours, colours, ("RdBu_r", -reach, reach)),
        strict=True,
    ):
        images.append(axes.pcolorfast(grid.lon_bounds, grid.lat_bounds, values, cmap=name, vmin=bottom, vmax=top))
        axes.set(title=title, facecolor=_LAND, aspect=stretch)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda lon, _: _degrees((lon + 180) % 360 - 180, "E", "W")))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda lat, _: _degrees(lat, "N", "S")))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 3, 6, 9, 10]))
    bar: dict[str, Any] = {"orientation": "horizontal", "label": variable.attrs.get("units", ""), "extend": "both"}
    figure.colorbar(images[0], ax=list(panels[:2]), shrink=0.45, aspect=30, **bar)
    figure.colorbar(images[2], ax=panels[2], shrink=0.95, aspect=30, **bar)
    return _embedded(figure)


def _degrees(value: float, positive: str, negative: str) -> str:
    return f"{abs(value):g}°{'' if value % 180 == 0 else positive if value > 0 else negative}"


def _embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
