import pytest

from graphcast_ocean.data.conventions import units_differ


@pytest.mark.parametrize(
    "same",
    [
        ("degrees_C", "degC", "degree_Celsius", "DEG C", "°C", "Celsius"),
        ("K", "degK", "kelvin"),
        ("m s-1", "m s**-1", "m/s"),
        ("1e-3", "psu"),
    ],
)
def test_spellings_of_one_unit_agree(same):
    assert not any(units_differ(first, second) for first in same for second in same)


@pytest.mark.parametrize(
    "pair", [("degrees_C", "K"), ("DEG C", "degK"), ("Pa", "hPa"), ("m", "cm"), ("J m**-2", "W m-2"), ("%", "1")]
)
def test_other_units_differ(pair):
    assert units_differ(*pair)
