import numpy as np
import pytest

from graphcast_ocean.data.forcings import SOLAR_CONSTANT, cos_solar_zenith, mean_solar_radiation
from graphcast_ocean.geometry.grid import Grid, Points


def test_the_zenith_angle_gives_the_sunlight_of_the_moment():
    points, days = Points.everywhere(Grid.regular(10)), np.array([10_957.3, 11_128.5])
    cosine = cos_solar_zenith(days, points)
    np.testing.assert_allclose(cosine.clip(0), mean_solar_radiation(days, 1e-4, points) / SOLAR_CONSTANT, atol=0.036)
    # At noon on the June solstice the sun stands over Greenwich's meridian and the Tropic of Cancer.
    assert np.rad2deg(np.arccos(points.unpack(cosine)[1, 9, 0])) == pytest.approx(23.44, abs=0.05)
