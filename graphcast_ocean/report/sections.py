"""One variable's scores, arranged by lead and system as the report needs them."""

from functools import cached_property

import pandas as pd

from graphcast_ocean.evaluation.baselines import BASELINES, PERSISTENCE
from graphcast_ocean.evaluation.ensembles import rank_metric
from graphcast_ocean.evaluation.verification import VariableSums, Verification


def system_name(system: str, verification: Verification) -> str:
    if system not in BASELINES:
        return system
    unreliable = system != PERSISTENCE and not verification.climate_is_reliable
    return system.replace("_", " ") + (" (unreliable)" if unreliable else "")


class Section:
    def __init__(self, verification: Verification, sums: VariableSums) -> None:
        self.verification, self.sums, self.variable = verification, sums, sums.variable
        self.forecasters, self.whole = list(verification.cases.systems), sums.scores.regions[0]
        self.ensembles = {name: size for name, size in sums.scores.forecasters.items() if size > 1}
        self.by_level = verification.scores[verification.scores.variable == self.variable.name]
        pooled = sums.scores.table(pool_levels=True) if len(self.variable.levels) > 1 else self.by_level
        self._pooled = dict(iter(pooled[pooled.region == self.whole].groupby("metric")))

    def by_lead(self, metric: str) -> pd.DataFrame:
        """Leads by systems, over the whole grid. Levels are pooled, each counting by its wet area."""
        if metric not in self._pooled:
            return pd.DataFrame()
        rows = self._pooled[metric]
        return rows.pivot(index="lead", columns="system", values="value")[rows.system.unique()]

    @cached_property
    def rmse(self) -> pd.DataFrame:
        return self.by_lead("rmse")

    @property
    def best_baseline(self) -> str | None:
        """Over all leads."""
        baselines = self.rmse.drop(columns=self.forecasters)
        return None if baselines.columns.empty else str(baselines.mean().idxmin())

    def ranks(self, system: str) -> pd.DataFrame:
        """Leads by the ranks of the truth among an ensemble's members, as multiples of the even share."""
        ranks = range(self.ensembles[system] + 1)
        return len(ranks) * pd.DataFrame({rank: self.by_lead(rank_metric(rank))[system] for rank in ranks})

    def top_rmse(self, system: str, lead: int) -> float:
        """At the level of the spectra and the maps."""
        rows = self.by_level
        rows = rows[
            (rows.metric == "rmse") & (rows.region == self.whole) & (rows.system == system) & (rows.lead == lead)
        ]
        return float(rows.value.iloc[-1 if self.sums.level else 0])

    def difference(self, system: str, other: str) -> pd.DataFrame:
        """By lead: the system's RMSE less the other's, and the ends of its interval, which may be NaN."""
        ends = {"value": "", "low": "_low", "high": "_high"}
        tables = {end: self.by_lead(f"rmse_difference{part}_vs_{other}") for end, part in ends.items()}
        columns = {end: table[system] for end, table in tables.items() if system in table}
        return pd.DataFrame(columns).reindex(index=self.rmse.index, columns=list(ends))

    @cached_property
    def spectra(self) -> dict[int, pd.DataFrame]:
        """For each lead, wavelengths by systems."""
        rows = self.verification.spectra[self.verification.spectra.variable == self.variable.name]
        return {
            int(own.lead.iloc[0]): own.pivot(index="wavelength_km", columns="system", values="power")
            for _, own in rows.groupby("lead")
        }
