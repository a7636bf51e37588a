"""Says in words which system wins, whether that may be chance, and what else a reader should know."""

from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from graphcast_ocean.evaluation.bootstrap import FEWEST_STARTS
from graphcast_ocean.evaluation.cases import spoken
from graphcast_ocean.evaluation.spectra import TRUTH
from graphcast_ocean.report.sections import Section, system_name

Outcome = Literal["wins", "mixed", "loses"]
_BLURRED, _NOISY = 0.7, 2.0
_CALIBRATED = 0.8, 1.2
# Of the squared error. Where the truth is smooth, a trace of noise is many times its power and still harmless.
_HARMFUL_NOISE = 0.1


class Verdict(NamedTuple):
    outcome: Outcome
    sentences: list[str]

    def __str__(self) -> str:
        return " ".join(self.sentences)


def verdict(section: Section) -> Verdict:
    """A win needs one forecast without holes to beat every baseline at every lead, by more than chance."""
    if section.rmse.empty:
        return Verdict("loses", ["no cell has a value in both the forecast and the truth."])
    outcomes, sentences = zip(*(_against_baselines(section, name) for name in section.forecasters), strict=True)
    ranking = [_ranking(section)] if len(section.forecasters) > 1 else []
    remarks = [remark for name in section.forecasters for remark in _remarks(section, name)]
    return Verdict(min(outcomes, key=["wins", "mixed", "loses"].index), [*ranking, *sentences, *remarks])


def _against_baselines(section: Section, name: str) -> tuple[Outcome, str]:
    own, baselines, who = section.rmse[name], section.rmse.drop(columns=section.forecasters), spoken(name)
    if baselines.columns.empty:
        return "mixed", f"there is no baseline to compare {who} with."
    best, winners = baselines.min(axis=1), baselines.idxmin(axis=1)
    chance = _chance(section, name, winners[own != best])
    if (own < best).all():
        low, high = (f"{gain:.1%}" for gain in np.sort(1 - own / best)[[0, -1]])
        gain = low if low == high else f"{low} to {high}"
        # The cells that it leaves out may be the hard ones.
        has_holes = section.by_lead("missing_fraction")[name].max() > 0
        doubtful = chance or has_holes or len(section.verification.cases.starts) < FEWEST_STARTS
        return "mixed" if doubtful else "wins", f"{who} beats every baseline at every lead, by {gain} in RMSE.{chance}"
    parts = [
        f"{system_name(str(baseline), section.verification)} {outcome} {who} at {_leads(group.index)}"
        for outcome, leads in (("beats", winners[own > best]), ("ties with", winners[own == best]))
        for baseline, group in leads.groupby(leads, sort=False)
    ]
    won = own.index[own < best]
    wins = f" {_opening(who)} wins at {_leads(won)}." if len(won) else ""
    return "mixed" if len(won) else "loses", f"{'; '.join(parts)}.{wins}{chance}"


def _ranking(section: Section) -> str:
    rmse = section.rmse[section.forecasters]
    if (rmse.nunique(axis=1) == 1).all():
        return "the systems have the same RMSE at every lead."
    order = pd.DataFrame(np.array(section.forecasters)[np.argsort(rmse.to_numpy(), axis=1)], rmse.index)
    return " ".join(
        f"{name} has the lowest RMSE of the systems at {'every lead' if len(own) == len(rmse) else _leads(own.index)}."
        + _chance(section, str(name), own[1])
        for name, own in order.groupby(0, sort=False)
    )


def _chance(section: Section, name: str, rivals: pd.Series) -> str:
    """`rivals` names the system to compare with at each lead."""
    unsure: list[int] = []
    for rival, leads in rivals.groupby(rivals):
        interval = section.difference(name, str(rival)).loc[leads.index]
        unsure += list(interval.index[(interval.low <= 0) & (interval.high >= 0)])
    return f" At {_leads(pd.Index(sorted(unsure)))} the difference may be chance." if unsure else ""


def _remarks(section: Section, name: str) -> list[str]:
    remarks, who = [], _opening(spoken(name))
    if (missing := section.by_lead("missing_fraction")[name].max()) > 0:
        remarks.append(f"{who} has no value over up to {100 * missing:.3g}% of the wet area.")
    if name in (ratio := section.by_lead("spread_skill")):
        low, high, own = *_CALIBRATED, ratio[name].dropna()
        span = " to ".join(dict.fromkeys(f"{value:.2f}" for value in (own.min(), own.max())))
        faults = [
            f"{fault} at {_leads(own.index[where])}"
            for fault, where in (("overconfident", own < low), ("too wide", own > high))
            if where.any()
        ]
        remarks.append(f"{who} has a spread of {span} times its error: {' and '.join(faults) or 'about right'}.")
    if section.spectra:
        lead, power = max(section.spectra.items())
        # Waves of up to four cells.
        short = power[power.index <= 2.001 * power.index.min()]
        kept = short[name].sum() / (short[TRUTH].sum() or np.nan)
        where = f"of the truth's variance in waves of up to {_rounded(short.index.max())} km"
        if kept < _BLURRED:
            remarks.append(f"{who} blurs: at lead {lead} it keeps {kept:.0%} {where}.")
        elif kept > _NOISY and short[name].sum() > _HARMFUL_NOISE * section.top_rmse(name, lead) ** 2:
            remarks.append(f"{who} is noisy: at lead {lead} it has {_rounded(kept)} times {where.removeprefix('of ')}.")
    return remarks


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.10g}"


def _opening(who: str) -> str:
    """Users' names keep their case."""
    return "The model" if who == "the model" else who


def _leads(leads: pd.Index) -> str:
    runs = [[lead for _, lead in run] for _, run in groupby(enumerate(leads), lambda pair: pair[1] - pair[0])]
    return ("leads " if len(leads) > 1 else "lead ") + ", ".join(
        f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs
    )
