"""The seasonal and daily cycle as a few harmonics."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from graphcast_ocean.data.timeline import Clock, Ticks

RELIABLE_YEARS = 2.99


class Cycle(NamedTuple):
    """How many harmonics of the year and of the day."""

    yearly: int = 0
    daily: int = 0

    @property
    def size(self) -> int:
        return 1 + 2 * (self.yearly + self.daily)

    def basis(self, clock: Clock, ticks: Ticks) -> Float[np.ndarray, "*time term"]:
        """A constant, then the cosine and sine of each harmonic."""
        turns = [clock.years(ticks) % 1 * k for k in range(1, self.yearly + 1)]
        turns += [clock.days(ticks) % 1 * k for k in range(1, self.daily + 1)]
        waves = [wave(2 * np.pi * turn) for turn in turns for wave in (np.cos, np.sin)]
        return np.stack([np.ones(ticks.shape), *waves], axis=-1)


def cycle_for(clock: Clock, years: float, harmonics: int | None = None) -> Cycle:
    """Six harmonics of monthly data are exactly its monthly means. Less than a year shows no seasons."""
    if harmonics is None:
        harmonics = 0 if years < 0.99 else 6 if clock.unit == "month" and years >= RELIABLE_YEARS else 3
    frames_per_day = round(1 / clock.spacing.days)
    return Cycle(harmonics, min(2, frames_per_day // 2) if years * 365 >= 10 else 0)
