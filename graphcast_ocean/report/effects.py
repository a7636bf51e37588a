"""What each variant of a study does to the error, as a table and a figure."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.evaluation.bootstrap import CONFIDENCE
from graphcast_ocean.files import write_text, written_whole
from graphcast_ocean.report.drawing import SETTINGS
from graphcast_ocean.report.spreadsheets import inert_csv

_VARIANT, _CASE = ["choice", "variant"], ["variable", "level", "lead"]
_COLOURS = {"better": "#0072b2", "worse": "#d55e00"}


def effects_of(runs: pd.DataFrame, scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each variant, the base first. An effect is the change in RMSE over that of the base, in per cent."""
    if unknown := [metric for metric in metrics if metric not in set(scores.metric)]:
        raise UserError(
            f'metrics: there is no "{unknown[0]}". Nearest: {nearest_names(unknown[0], set(scores.metric))}.'
        )
    rmse = scores[scores.metric == "rmse"].fillna({"level": 0})
    base = rmse[rmse.choice == runs.choice.iloc[0]].groupby(_CASE).value.mean().rename("base")
    ratios = rmse.join(base, on=_CASE).assign(effect=lambda rows: 100 * (rows.value / rows.base - 1))
    # Levels first, so that a variable with many does not outweigh one with few.
    by_variable = ratios[ratios.base > 0].groupby([*_VARIANT, "seed", "variable"], sort=False).effect.mean()
    seeds = by_variable.groupby([*_VARIANT, "seed"], sort=False).mean().groupby(_VARIANT, sort=False)
    grouped = runs.assign(failed=runs.steps.isna()).groupby(_VARIANT, sort=False)
    table = grouped[["parameters", "steps", "seconds"]].mean().join(grouped.failed.sum())
    table = table.join(seeds.agg(seeds="count", effect="mean", spread="std")).fillna({"seeds": 0})
    table["verdict"] = _verdicts(table)
    shown = scores[scores.metric.isin(metrics)]
    # Figures in different units have no mean.
    if shown.variable.nunique() == 1 and shown.level.nunique() <= 1:
        means = shown.groupby([*_VARIANT, "metric", "lead"]).value.mean().unstack(["metric", "lead"])
        for metric in metrics:
            for lead in sorted(set(shown.lead)):
                table[f"{metric} {lead}"] = means.get((metric, lead), np.nan)
    return table.reset_index()


def _verdicts(table: pd.DataFrame) -> list[str]:
    """A t-test against the base, with the spread between seeds pooled over all variants: three seeds tell little."""
    freedom = (table.seeds - 1).clip(0)
    if not freedom.sum():
        return ["", *np.where(table.seeds == 0, "failed", "one seed")[1:].tolist()]
    pooled = np.sqrt((table.spread.fillna(0) ** 2 * freedom).sum() / freedom.sum())
    spread = np.fmax(pooled, table.spread)
    limit = (
        special.stdtrit(freedom.sum(), (1 + CONFIDENCE) / 2)
        * spread
        * np.sqrt(1 / table.seeds + 1 / table.seeds.iloc[0])
    )
    conditions = [table.seeds == 0, table.effect < -limit, table.effect > limit]
    return ["", *np.select(conditions, ["failed", "better", "worse"], "within noise")[1:].tolist()]


def write_effects(effects: pd.DataFrame, scores: pd.DataFrame, title: str, out: Path) -> None:
    write_text(out / "scores.csv", inert_csv(scores))
    write_text(out / "effects.csv", inert_csv(effects))
    write_text(out / "effects.md", _markdown(effects))
    with written_whole(out / "effects.png") as draft, mpl.rc_context(SETTINGS | {"text.parse_math": False}):
        _figure(effects, title).savefig(draft, dpi=130)


def _markdown(effects: pd.DataFrame) -> str:
    metrics = effects.columns[effects.columns.get_loc("verdict") + 1 :]
    lines = [["Choice", "Variant", "Seeds", "Steps", *metrics, "Change in RMSE", "Verdict"]]
    lines.append(["---"] * len(lines[0]))
    for _, row in effects.iterrows():
        spread = f" ± {row.spread:.1f}" if row.seeds > 1 else ""
        figures = [f"{row.steps:,.0f}", *(f"{row[metric]:#.3g}" for metric in metrics), f"{row.effect:+.1f}{spread}%"]
        figures = figures if row.seeds else [""] * len(figures)
        lines.append([row.choice, row.variant, f"{row.seeds:.0f}", *figures, row.verdict])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _figure(effects: pd.DataFrame, title: str) -> Figure:
    figure = Figure((7, 1.3 + 0.24 * len(effects)), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(effects))
    axes.axvline(0, color="#4a5664", linewidth=0.8)
    for row, own in zip(rows, effects.itertuples(), strict=True):
        colour, face = _COLOURS.get(own.verdict, "#6b7480"), None if own.seeds > 1 else "white"
        axes.errorbar(own.effect, row, xerr=np.nan_to_num(own.spread), fmt="o", color=colour, mfc=face, markersize=5)
    for boundary in rows[1:][effects.choice.values[1:] != effects.choice.values[:-1]]:
        axes.axhline(boundary - 0.5, color="#c9d0d8", linewidth=0.6)
    labels = effects.choice + ": " + effects.variant + np.where(effects.seeds > 0, "", " (failed)")
    axes.set_yticks(rows, [effects.variant.iloc[0], *labels[1:]])
    axes.grid(False, axis="y")
    axes.set(ylim=(len(effects) - 0.5, -0.5), title=title)
    axes.set_xlabel(
        "Change in validation RMSE, %, with its standard deviation over seeds\n"
        "Blue: better. Orange: worse. Grey: within noise. Hollow: one seed."
    )
    return figure
