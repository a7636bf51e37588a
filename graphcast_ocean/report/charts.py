"""Score curves, depth profiles, spectra and training curves, as images that a page can embed.

No text from users' files is drawn: the page gives names and units, in whatever script they have.
"""

import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from graphcast_ocean.data.vertical import LEVEL_ATTRIBUTES
from graphcast_ocean.evaluation.bootstrap import CONFIDENCE
from graphcast_ocean.evaluation.spectra import TRUTH
from graphcast_ocean.report.sections import Section, system_name
from graphcast_ocean.report.style import Line, embedded, lead_scale, level_name, lines, units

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


@mpl.rc_context(SETTINGS)
def score_charts(section: Section) -> list[Chart]:
    return [] if section.rmse.empty else [*_curves(section), *_profile(section), *_spectra(section)]


def _curves(section: Section) -> Iterator[Chart]:
    unit, styles = _in(units(section.variable)), lines(section.forecasters)
    axes = _by_lead(section, section.rmse)
    axes.set_ylim(bottom=0)
    yield _chart(axes, f"RMSE{unit}", "Lower is better.")
    references = [section.best_baseline, *section.forecasters[: len(section.forecasters) > 1]]
    for reference in filter(None, references):
        others = {name: section.difference(name, reference) for name in section.forecasters if name != reference}
        axes = _by_lead(
            section, pd.DataFrame({name: own.value for name, own in others.items()}), zero=styles[reference]
        )
        for name, own in others.items():
            _band(axes, own.index * lead_scale(section.verification.cases.clock.step)[0], own, styles[name].colour)
        shaded = f" Shaded: {CONFIDENCE:.0%} interval." if any(own.low.notna().any() for own in others.values()) else ""
        title = f"RMSE{unit} less that of {system_name(reference, section.verification)}"
        yield _chart(axes, title, f"Below zero is better.{shaded}")
    if not (acc := section.by_lead("acc")).empty:
        yield _chart(_by_lead(section, acc), "Anomaly correlation", "Higher is better.")
    yield _chart(_by_lead(section, section.by_lead("bias"), zero=styles[TRUTH]), f"Bias{unit}", "Forecast less truth.")
    if not (drift := section.by_lead("drift")).empty:
        if not (true := section.by_lead("true_drift")).empty:
            drift[TRUTH] = true.iloc[:, 0]
        axes = _by_lead(section, drift.reindex([0, *drift.index], fill_value=0))
        yield _chart(axes, f"Drift of the mean{unit}", "Change in the area mean since the start.")


def _band(axes: Axes, at: Any, interval: pd.DataFrame, colour: str) -> None:
    if len(interval) > 1:
        axes.fill_between(at, interval.low, interval.high, color=colour, alpha=0.18, linewidth=0)
    else:
        axes.vlines(at, interval.low, interval.high, color=colour, alpha=0.18, linewidth=12)


def _profile(section: Section) -> Iterator[Chart]:
    variable, lead = section.variable, section.rmse.index[-1]
    if len(variable.levels) < 2:
        return
    rows = section.by_level.query("metric == 'rmse' and region == @section.whole and lead == @lead")
    kind, unit = variable.level_kind, LEVEL_ATTRIBUTES[variable.level_kind].get("units")
    axes = _axes("RMSE", f"{kind.capitalize()} ({unit})" if unit else "Level")
    for name, own in rows.groupby("system", sort=False):
        _draw(axes, own.value, own.level, lines(section.forecasters)[str(name)])
    if variable.level_kind == "depth":
        # Most levels, and most of the error, lie near the surface.
        axes.set_yscale("function", functions=(lambda depth: depth.clip(0) ** 0.5, lambda root: root**2))
        ticks = [0, 10, 50, 100, 200, 500, 1000, 2000, 4000]
        if max(variable.levels) >= 100:
            axes.set_yticks(
                [tick for tick in ticks if tick <= max(variable.levels) and not 0 < tick < max(variable.levels) / 150]
            )
        axes.set_ylim(0, 1.04 * max(variable.levels))
    axes.invert_yaxis()
    axes.set_xlim(left=0)
    yield _chart(axes, f"RMSE by level{_in(units(variable))}", f"At lead {lead}.")


def _spectra(section: Section) -> Iterator[Chart]:
    if not section.spectra:
        return
    lead, power = max(section.spectra.items())
    power, styles = power[power[TRUTH] > 0], lines(section.forecasters)
    if power.empty:
        return
    level = f", {level_name(section.variable, section.sums.level)}" if section.variable.levels else ""
    ratio = power[section.forecasters].div(power[TRUTH], axis=0).assign(**{TRUTH: 1.0})
    for table, title, remark in (
        (power, "Power spectrum", f"Variance in each east–west wave, at lead {lead}{level}."),
        (ratio, "Power as a share of the truth's", "Below one is blurred; above one is noisy."),
    ):
        axes = _axes("Wavelength (km)")
        for name, values in table.items():
            _draw(axes, table.index, values, styles[str(name)], markers=False)
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda km, _: f"{km:,.10g}"))
        axes.invert_xaxis()
        if table is power or table.max(axis=None) > 5:
            _logarithmic(axes)
        else:
            axes.set_ylim(0, max(1.2, 1.05 * table.max(axis=None)))
        yield _chart(axes, title, remark)


@mpl.rc_context(SETTINGS)
def training_charts(histories: Mapping[str, pd.DataFrame], forecasters: list[str]) -> list[Chart]:
    charts = []
    for column, title in (("loss", "Training loss"), ("validation_loss", "Validation loss")):
        curves = {name: own.set_index("step")[column].dropna() for name, own in histories.items() if column in own}
        if curves:
            axes = _axes("Training step")
            for name, loss in curves.items():
                _draw(axes, loss.index, loss, lines(forecasters)[name]._replace(width=1.5))
            if max(loss.max() for loss in curves.values()) > 10 * min(loss.min() for loss in curves.values()) > 0:
                _logarithmic(axes)
            charts.append(_chart(axes, title, "In each run's own scales and weights."))
    return charts


def _in(unit: str) -> str:
    return f" ({unit})" if unit else ""


def _axes(across: str, up: str = "") -> Axes:
    # Fixed margins: a layout engine would draw every figure twice.
    axes = Figure(figsize=(3.7, 2.5)).add_axes((0.17, 0.18, 0.79, 0.75), xlabel=across, ylabel=up)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def _logarithmic(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set(major_locator=LogLocator(numticks=6), minor_locator=NullLocator(), major_formatter="{x:g}")


def _by_lead(section: Section, table: pd.DataFrame, zero: Line | None = None) -> Axes:
    length, unit = lead_scale(section.verification.cases.clock.step)
    axes = _axes(f"Lead ({unit})")
    if zero:
        axes.axhline(0, color=zero.colour, linewidth=1, dashes=zero.dashes)
    for name, values in table.items():
        _draw(axes, table.index * length, values, lines(section.forecasters)[str(name)])
    steps = [1.2, 2.4, 6] if unit == "hours" and length % 6 == 0 else [1, 2, 5]
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=steps, integer=True, min_n_ticks=1))
    return axes


def _draw(axes: Axes, across: Any, up: Any, line: Line, markers: bool = True) -> None:
    marker = "o" if markers and len(up) <= (1 if line.dashes else _MOST_MARKERS) else None
    style: Any = {"color": line.colour, "linewidth": line.width, "dashes": line.dashes, "zorder": 2 + line.width}
    axes.plot(across, up, marker=marker, markersize=3.5, **style)


def _chart(axes: Axes, title: str, remark: str) -> Chart:
    image, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure
    figure.savefig(image, format="svg", metadata={"Date": None})
    return Chart(title, remark, embedded(image.getvalue(), "svg+xml"))
