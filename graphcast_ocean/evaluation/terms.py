"""What every kind of score is made of: a term for each cell, and the weighted sums of those terms."""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Float

from graphcast_ocean.data.channels import Variable

Values = Float[np.ndarray, "start level point"]
Counted = Bool[np.ndarray, "start level point"]
Terms = Iterator[tuple[tuple[str, str], Values]]
"""For a system and a term, what each cell adds to its sum. What all systems share is under ""."""
Scores = Float[np.ndarray, "lead level region"]
Sums = Mapping[tuple[str, str], Scores]
Metrics = Iterator[tuple[tuple[str, str], Scores]]
"""By system and metric."""


def difference(variable: Variable, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For an angle, the short way round."""
    return (first - second + 180) % 360 - 180 if variable.angle else first - second
