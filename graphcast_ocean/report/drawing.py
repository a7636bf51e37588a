"""The axes and lines that all charts share, and a chart as an image that a page can embed.

No text from users' files is drawn: the page gives names and units, in whatever script they have.
"""

import io
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from graphcast_ocean.report.sections import Section
from graphcast_ocean.report.style import Line, embedded, lead_scale, lines

SETTINGS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "graphcast-ocean",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a0",
    "axes.grid": True,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ecf1",
    "xtick.color": "#4a5664",
    "ytick.color": "#4a5664",
}
_MOST_MARKERS = 15


class Chart(NamedTuple):
    title: str
    remark: str
    image: str


def in_units(unit: str) -> str:
    return f" ({unit})" if unit else ""


def new_axes(across: str, up: str = "") -> Axes:
    # Fixed margins: a layout engine would draw every figure twice.
    axes = Figure(figsize=(3.7, 2.5)).add_axes((0.17, 0.18, 0.79, 0.75), xlabel=across, ylabel=up)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def logarithmic(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set(major_locator=LogLocator(numticks=6), minor_locator=NullLocator(), major_formatter="{x:g}")


def by_lead_axes(section: Section, table: pd.DataFrame, zero: Line | None = None) -> Axes:
    length, unit = lead_scale(section.verification.cases.clock.step)
    axes = new_axes(f"Lead ({unit})")
    if zero:
        axes.axhline(0, color=zero.colour, linewidth=1, dashes=zero.dashes)
    for name, values in table.items():
        draw(axes, table.index * length, values, lines(section.forecasters)[str(name)])
    steps = [1.2, 2.4, 6] if unit == "hours" and length % 6 == 0 else [1, 2, 5]
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=steps, integer=True, min_n_ticks=1))
    return axes


def draw(axes: Axes, across: Any, up: Any, line: Line, markers: bool = True) -> None:
    marker = "o" if markers and len(up) <= (1 if line.dashes else _MOST_MARKERS) else None
    style: Any = {"color": line.colour, "linewidth": line.width, "dashes": line.dashes, "zorder": 2 + line.width}
    axes.plot(across, up, marker=marker, markersize=3.5, **style)


def chart(axes: Axes, title: str, remark: str) -> Chart:
    image, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure
    figure.savefig(image, format="svg", metadata={"Date": None})
    return Chart(title, remark, embedded(image.getvalue(), "svg+xml"))
