import numpy as np
import pytest
from scipy import ndimage

from graphcast_ocean.evaluation.spectra import SpectrumSums
from graphcast_ocean.geometry.grid import Grid, Points

GRID = Grid(np.array([-1.0, 0, 1]), np.arange(360.0))
EQUATOR_KM = 2 * np.pi * 6371


def spectra(wet, **systems):
    points = Points(GRID, np.broadcast_to(wet, GRID.shape))
    sums = SpectrumSums(points, np.ones(len(points), bool))
    sums.add(1, {name: points.pack(np.broadcast_to(maps, (40, *GRID.shape))) for name, maps in systems.items()})
    return sums.table("zos", np.nan).pivot(index="wavelength_km", columns="system", values="power")


@pytest.mark.parametrize("wet", [GRID.lon >= 0, GRID.lon % 180 < 120], ids=["whole circles", "two basins"])
def test_a_wave_shows_its_variance_at_its_wavelength(wet):
    power = spectra(wet, wave=7 + 3 * np.sin(np.deg2rad(30 * GRID.lon))).wave
    assert power.idxmax() == pytest.approx(EQUATOR_KM / 30, rel=1e-3)
    assert power.sum() == pytest.approx(4.5, rel=0.01)


def test_blurring_shows_as_the_filters_own_response_and_coasts_add_nothing():
    noise = np.random.default_rng(0).normal(size=(40, *GRID.shape))
    wet = GRID.lon % 180 < 120
    power = spectra(wet, truth=noise, blurred=ndimage.gaussian_filter1d(noise, 1, mode="wrap"), slope=GRID.lon)
    waves = 2 * np.pi * EQUATOR_KM / 360 / power.index.values
    np.testing.assert_allclose(power.blurred / power.truth, np.exp(-(waves**2)), atol=0.02)
    assert power.slope.max() < 1e-6


def test_a_sea_too_narrow_has_no_spectrum():
    assert spectra(GRID.lon % 6 < 5, noise=GRID.lon).empty
