"""Power along circles of latitude. A forecast that blurs has too little of it at short wavelengths."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import fft

from graphcast_ocean.evaluation.contender import LARGEST_VALUE
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.geometry.sphere import EARTH_RADIUS_KM

TRUTH = "truth"
COLUMNS = ["system", "variable", "level", "lead", "wavelength_km", "power"]
# Nearer the poles, a wave of so many cells is much shorter than elsewhere.
_HIGHEST_LATITUDE = 60.0
_SHORTEST_STRETCH, _LEAST_COVER = 8, 0.3


class SpectrumSums:
    """Of one level of one variable, over stretches of a row that are wet from end to end."""

    def __init__(self, points: Points, wet: Bool[np.ndarray, "point"]) -> None:
        grid = points.grid
        index = points.unpack(np.where(wet, np.arange(len(points)), -1), land=-1)
        rows = index[np.abs(grid.lat) <= _HIGHEST_LATITUDE]
        rows = rows if (rows >= 0).any() else index
        self.whole_circles = bool(grid.is_periodic and (rows >= 0).all())
        self.stretches = rows if self.whole_circles else _stretches(rows)
        self.weights = np.cos(np.deg2rad(points.lat[self.stretches[:, 0]]))
        self.cell_km = np.deg2rad(np.median(np.diff(grid.lon))) * EARTH_RADIUS_KM
        self._sums: dict[tuple[str, int], Float[np.ndarray, "wave"]] = {}
        self._weight: dict[int, float] = {}

    def add(self, lead: int, systems: Mapping[str, Float[np.ndarray, "start point"]]) -> None:
        """A stretch in which any system lacks a value is left out for all of them."""
        if not len(self.stretches):
            return
        values = np.stack([field.take(self.stretches, axis=1) for field in systems.values()])
        whole = (np.abs(values) < LARGEST_VALUE).all(axis=(0, 3))
        weights = (whole * self.weights)[whole]
        self._weight[lead] = self._weight.get(lead, 0) + weights.sum()
        for name, power in zip(systems, self._power(values[:, whole]), strict=True):
            self._sums[name, lead] = self._sums.get((name, lead), 0) + weights @ power

    def _power(self, values: Float[np.ndarray, "*n cell"]) -> Float[np.ndarray, "*n wave"]:
        """The variance in each wave, from one wave in a stretch upwards."""
        cells = values.shape[-1]
        values, window = values - values.mean(axis=-1, keepdims=True), np.ones(cells, np.float32)
        if not self.whole_circles:
            # The jump between the ends of a stretch would pass for power at every wavelength.
            ramp = np.linspace(-1, 1, cells, dtype=np.float32)
            window = np.hanning(cells + 1)[:-1].astype(np.float32)
            values = (values - (values @ ramp / (ramp @ ramp))[..., None] * ramp) * window
        waves = np.arange(1, cells // 2 + 1)
        both_signs = np.where(2 * waves == cells, 1, 2)
        return np.abs(fft.rfft(values)[..., 1:]) ** 2 * (both_signs / (cells * (window @ window)))

    def table(self, variable: str, level: float) -> pd.DataFrame:
        """Wavelengths are those at the stretches' mean latitude."""
        cells = self.stretches.shape[1]
        rows = [
            (name, variable, level, lead, cells * self.cell_km * self._narrowing / wave, power / self._weight[lead])
            for (name, lead), powers in self._sums.items()
            if self._weight[lead]
            for wave, power in enumerate(powers, 1)
        ]
        return pd.DataFrame(rows, columns=COLUMNS)

    @property
    def _narrowing(self) -> float:
        return float(self.weights @ self.weights / self.weights.sum())


def _stretches(rows: Int[np.ndarray, "lat lon"]) -> Int[np.ndarray, "stretch cell"]:
    """The longest stretches of one length that still cover a fair share of the water; none if even short ones fail."""
    # Padded with land, so that no run of water passes from one row to the next.
    flat = np.pad(rows, ((0, 0), (1, 1)), constant_values=-1).ravel()
    firsts, stops = (np.flatnonzero(np.diff(flat >= 0)) + 1).reshape(-1, 2).T
    for cells in range(rows.shape[1], _SHORTEST_STRETCH - 1, -1):
        fits = (stops - firsts) // cells
        if fft.next_fast_len(cells, real=True) == cells and cells * fits.sum() >= _LEAST_COVER * (flat >= 0).sum() > 0:
            begins = [first + cells * np.arange(count) for first, count in zip(firsts, fits, strict=True)]
            return flat[np.concatenate(begins)[:, None] + np.arange(cells)]
    return np.zeros((0, _SHORTEST_STRETCH), int)
