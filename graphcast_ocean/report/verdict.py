"""Says in words whether the model or a baseline wins."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphcast_ocean.evaluation.verification import CLIMATOLOGICAL, MODEL, Verification


class Verdict(NamedTuple):
    model_wins: bool
    text: str


def by_lead(scores: pd.DataFrame, variable: str, metric: str) -> pd.DataFrame:
    """Leads by systems. Levels count equally: RMSE is pooled over them, and the other scores are averaged."""
    rows = scores[(scores.variable == variable) & (scores.metric == metric)]
    power = 2 if metric == "rmse" else 1
    table = rows.assign(value=rows.value**power).pivot_table("value", "lead", "system", sort=False)
    return table ** (1 / power)


def system_name(system: str, verification: Verification) -> str:
    unreliable = system in CLIMATOLOGICAL and not verification.climate_is_reliable
    return system.replace("_", " ") + (" (unreliable)" if unreliable else "")


def verdict(verification: Verification, variable: str) -> Verdict:
    rmse = by_lead(verification.scores, variable, "rmse")
    baselines = rmse.drop(columns=MODEL)
    if baselines.columns.empty:
        return Verdict(False, f"{variable}: there is no baseline to compare the model with.")
    best, winners = baselines.min(axis=1), baselines.idxmin(axis=1)
    if (rmse[MODEL] < best).all():
        low, high = (f"{gain:.1%}" for gain in np.sort(1 - rmse[MODEL] / best)[[0, -1]])
        gain = low if low == high else f"{low} to {high}"
        return Verdict(True, f"{variable}: the model beats every baseline at every lead, by {gain} in RMSE.")
    parts = []
    for outcome, leads in (
        ("beats", winners[rmse[MODEL] > best]),
        ("ties with", winners[rmse[MODEL] == best]),
    ):
        parts += [
            f"{system_name(str(name), verification)} {outcome} the model at {_leads(list(group.index))}"
            for name, group in leads.groupby(leads)
        ]
    won = list(rmse.index[rmse[MODEL] < best])
    return Verdict(False, f"{variable}: {'; '.join(parts)}." + (f" The model wins at {_leads(won)}." if won else ""))


def _leads(leads: list[int]) -> str:
    runs = [[lead for _, lead in run] for _, run in groupby(enumerate(leads), lambda pair: pair[1] - pair[0])]
    return ("leads " if len(leads) > 1 else "lead ") + ", ".join(
        f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs
    )
