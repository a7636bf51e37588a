"""Scores as weighted sums that add over starts, with roots and ratios taken last."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from graphcast_ocean.data.channels import Variable

COLUMNS = ["system", "variable", "level", "region", "lead", "metric", "value"]
Values = Float[np.ndarray, "start level point"]


class ScoreSums:
    """For each system, variable, lead and level."""

    def __init__(self, variables: Sequence[Variable], region: str) -> None:
        self.variables, self.region = {variable.name: variable for variable in variables}, region
        self._sums: dict[tuple[str, str, int], Float[np.ndarray, "6 level"]] = {}

    def add(
        self,
        system: str,
        variable: Variable,
        lead: int,
        forecast: Values,
        truth: Values,
        climate: Values | None,
        area: Float[np.ndarray, "level point"],
    ) -> None:
        """`area` is zero where a cell is not scored. A cell whose truth is missing is left out."""
        sums = self._sums.setdefault((system, variable.name, lead), np.zeros((6, variable.level_count)))
        for level, weights in enumerate(area):
            counts = (weights > 0) & np.isfinite(truth[:, level])

            def departure(
                values: Values, reference: Values, level: int = level, counts: np.ndarray = counts
            ) -> np.ndarray:
                return np.where(counts, difference(variable, values[:, level], reference[:, level]), 0).astype(float)

            error = departure(forecast, truth)
            terms = [counts, error, error**2]
            if climate is not None:
                predicted, observed = departure(forecast, climate), departure(truth, climate)
                terms += [predicted * observed, predicted**2, observed**2]
            sums[: len(terms), level] += [term.sum(axis=0) @ weights for term in terms]

    def table(self) -> pd.DataFrame:
        rows = []
        for (system, name, lead), sums in self._sums.items():
            levels = self.variables[name].levels or (np.nan,)
            for level, (weight, error, square, product, predicted, observed) in zip(levels, sums.T, strict=True):
                metrics = {"rmse": np.sqrt(square / weight), "bias": error / weight} if weight else {}
                # Climatology has no anomaly, and so no correlation.
                if predicted > 0 and observed > 0:
                    metrics["acc"] = product / np.sqrt(predicted * observed)
                rows += [
                    (system, name, float(f"{level:.6g}"), self.region, lead, *metric) for metric in metrics.items()
                ]
        return pd.DataFrame(rows, columns=COLUMNS)


def difference(variable: Variable, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For an angle, the short way round."""
    return (first - second + 180) % 360 - 180 if variable.angle else first - second
