"""An ensemble's mean, and the scores of its members: fair CRPS, spread against skill, and the rank of the truth."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from graphcast_ocean.data.channels import Variable
from graphcast_ocean.evaluation.contender import LARGEST_VALUE
from graphcast_ocean.evaluation.terms import Counted, Metrics, Sums, Terms


def ensemble_mean(variable: Variable, members: Sequence[Float[np.ndarray, "*n"]]) -> Float[np.ndarray, "*n"]:
    """Missing wherever any member is, or an ensemble could hide the members that blow up."""
    if len(members) == 1:
        return members[0]
    total = np.zeros(members[0].shape, complex if variable.angle else float)
    for member in members:
        present = np.where(np.abs(member) < LARGEST_VALUE, member, np.nan)
        total += np.exp(1j * np.deg2rad(present)) if variable.angle else present
    return (np.angle(total, deg=True) % 360 if variable.angle else total / len(members)).astype(np.float32)


def ensemble_terms(system: str, errors: Float[np.ndarray, "member start level point"], counts: Counted) -> Terms:
    """`errors` are each member less the truth, and zero where a cell does not count."""
    size = len(errors)
    # In order of size, a member is the larger in as many pairs as lie below it. So no pair need be formed.
    pairs = np.arange(1 - size, size, 2, dtype=np.float32) / (size * (size - 1))
    yield (system, "crps"), np.abs(errors).mean(axis=0) - np.tensordot(pairs, np.sort(errors, axis=0), 1)
    yield (system, "variance"), errors.var(axis=0, ddof=1)
    # A tie, as where no member has ice and neither has the truth, is shared among the ranks that it could take.
    lowest, highest = (errors < 0).sum(axis=0), (errors <= 0).sum(axis=0)
    share = (counts / (highest - lowest + 1)).astype(np.float32)
    for rank in range(size + 1):
        yield (system, rank_metric(rank)), share * ((lowest <= rank) & (rank <= highest))


def ensemble_metrics(system: str, size: int, sums: Sums) -> Metrics:
    weight, variance = sums["", "weight"], sums[system, "variance"]
    yield (system, "crps"), sums[system, "crps"] / weight
    yield (system, "spread"), np.sqrt(variance / weight)
    # The mean of few members has an error of its own, so without the factor a perfect ensemble would look too narrow.
    yield (system, "spread_skill"), np.sqrt((size + 1) / size * variance / sums[system, "square"])
    for rank in map(rank_metric, range(size + 1)):
        yield (system, rank), sums[system, rank] / weight


def rank_metric(rank: int) -> str:
    return f"rank_{rank}"
