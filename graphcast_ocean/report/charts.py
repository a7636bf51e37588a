"""Score curves, depth profiles, spectra and training curves."""

from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from graphcast_ocean.data.vertical import LEVEL_ATTRIBUTES
from graphcast_ocean.evaluation.bootstrap import CONFIDENCE
from graphcast_ocean.evaluation.spectra import TRUTH
from graphcast_ocean.report.drawing import SETTINGS, Chart, by_lead_axes, chart, draw, in_units, logarithmic, new_axes
from graphcast_ocean.report.sections import Section, system_name
from graphcast_ocean.report.style import lead_scale, level_name, lines, units


@mpl.rc_context(SETTINGS)
def score_charts(section: Section) -> list[Chart]:
    return [] if section.rmse.empty else [*_curves(section), *_profile(section), *_spectra(section)]


def _curves(section: Section) -> Iterator[Chart]:
    unit, styles = in_units(units(section.variable)), lines(section.forecasters)
    axes = by_lead_axes(section, section.rmse)
    axes.set_ylim(bottom=0)
    yield chart(axes, f"RMSE{unit}", "Lower is better.")
    references = [section.best_baseline, *section.forecasters[: len(section.forecasters) > 1]]
    for reference in filter(None, references):
        others = {name: section.difference(name, reference) for name in section.forecasters if name != reference}
        axes = by_lead_axes(
            section, pd.DataFrame({name: own.value for name, own in others.items()}), zero=styles[reference]
        )
        for name, own in others.items():
            _band(axes, own.index * lead_scale(section.verification.cases.clock.step)[0], own, styles[name].colour)
        shaded = f" Shaded: {CONFIDENCE:.0%} interval." if any(own.low.notna().any() for own in others.values()) else ""
        title = f"RMSE{unit} less that of {system_name(reference, section.verification)}"
        yield chart(axes, title, f"Below zero is better.{shaded}")
    if not (acc := section.by_lead("acc")).empty:
        yield chart(by_lead_axes(section, acc), "Anomaly correlation", "Higher is better.")
    yield chart(
        by_lead_axes(section, section.by_lead("bias"), zero=styles[TRUTH]), f"Bias{unit}", "Forecast less truth."
    )
    if not (drift := section.by_lead("drift")).empty:
        if not (true := section.by_lead("true_drift")).empty:
            drift[TRUTH] = true.iloc[:, 0]
        axes = by_lead_axes(section, drift.reindex([0, *drift.index], fill_value=0))
        yield chart(axes, f"Drift of the mean{unit}", "Change in the area mean since the start.")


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
    axes = new_axes("RMSE", f"{kind.capitalize()} ({unit})" if unit else "Level")
    for name, own in rows.groupby("system", sort=False):
        draw(axes, own.value, own.level, lines(section.forecasters)[str(name)])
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
    yield chart(axes, f"RMSE by level{in_units(units(variable))}", f"At lead {lead}.")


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
        axes = new_axes("Wavelength (km)")
        for name, values in table.items():
            draw(axes, table.index, values, styles[str(name)], markers=False)
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda km, _: f"{km:,.10g}"))
        axes.invert_xaxis()
        if table is power or table.max(axis=None) > 5:
            logarithmic(axes)
        else:
            axes.set_ylim(0, max(1.2, 1.05 * table.max(axis=None)))
        yield chart(axes, title, remark)


@mpl.rc_context(SETTINGS)
def training_charts(histories: Mapping[str, pd.DataFrame], forecasters: list[str]) -> list[Chart]:
    charts = []
    for column, title in (("loss", "Training loss"), ("validation_loss", "Validation loss")):
        curves = {name: own.set_index("step")[column].dropna() for name, own in histories.items() if column in own}
        if curves:
            axes = new_axes("Training step")
            for name, loss in curves.items():
                draw(axes, loss.index, loss, lines(forecasters)[name]._replace(width=1.5))
            if max(loss.max() for loss in curves.values()) > 10 * min(loss.min() for loss in curves.values()) > 0:
                logarithmic(axes)
            charts.append(chart(axes, title, "In each run's own scales and weights."))
    return charts
