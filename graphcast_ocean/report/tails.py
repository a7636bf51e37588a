"""Charts of how well extremes are forecast, and of whether an ensemble knows its own error."""

from collections.abc import Iterator

import matplotlib as mpl
from matplotlib.ticker import MaxNLocator

from graphcast_ocean.evaluation.spectra import TRUTH
from graphcast_ocean.report.drawing import SETTINGS, Chart, by_lead_axes, chart, in_units, new_axes
from graphcast_ocean.report.sections import Section
from graphcast_ocean.report.style import lines, units


@mpl.rc_context(SETTINGS)
def extreme_charts(section: Section) -> list[Chart]:
    tail, charts = f"{100 * section.verification.tail:g}%", []
    anomalies = not section.by_lead("rqe_anomaly").empty
    if not (error := section.by_lead("rqe_anomaly" if anomalies else "rqe")).empty:
        axes = by_lead_axes(section, 100 * error, zero=lines([])[TRUTH])
        title = f"Relative quantile error of {'anomalies' if anomalies else 'values'} (%)"
        charts.append(chart(axes, title, "Below zero, the extremes are too weak."))
    for metric, title, remark in (
        (
            "rmse_tail",
            f"RMSE in the tails{in_units(units(section.variable))}",
            f"Where the truth is in its cell's top or bottom {tail}.",
        ),
        ("sedi_high", f"SEDI of the top {tail}", "One is perfect, and zero is chance."),
    ):
        if not (table := section.by_lead(metric)).empty:
            axes = by_lead_axes(section, table)
            axes.set_ylim(min(0, axes.get_ylim()[0]), 1.04 if metric == "sedi_high" else None)
            charts.append(chart(axes, title, remark))
    return charts


@mpl.rc_context(SETTINGS)
def ensemble_charts(section: Section) -> list[Chart]:
    if (crps := section.by_lead("crps")).empty:
        return []
    axes = by_lead_axes(section, section.by_lead("mae").assign(**dict(crps)))
    axes.set_ylim(bottom=0)
    charts = [
        chart(axes, f"CRPS{in_units(units(section.variable))}", "Lower is better. For a single forecast it is the MAE.")
    ]
    if not (ratio := section.by_lead("spread_skill")).empty:
        axes = by_lead_axes(section, ratio)
        axes.axhline(1, color=lines([])[TRUTH].colour, linewidth=1)
        axes.set_ylim(0, 1.15 * max(1, ratio.max(axis=None)))
        charts.append(chart(axes, "Spread against skill", "Below one is overconfident."))
    return [*charts, *_rank_histograms(section)]


def _rank_histograms(section: Section) -> Iterator[Chart]:
    for name in section.ensembles:
        ranks, colour = section.ranks(name), lines(section.forecasters)[name].colour
        axes = new_axes("Members below the truth", "Multiple of the even share")
        axes.bar(ranks.columns, ranks.iloc[-1], color=colour, alpha=0.45, zorder=2)
        axes.axhline(1, color=lines([])[TRUTH].colour, linewidth=1)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        leads = f"Bars: lead {ranks.index[-1]}"
        if len(ranks) > 1:
            axes.plot(ranks.columns, ranks.iloc[0], "o", color=colour, markersize=3.5)
            leads += f"; dots: lead {ranks.index[0]}"
        yield chart(axes, f"Rank histogram of {name}", f"{leads}. Flat is calibrated.")
