import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import multivariate_normal, norm

import graphcast_ocean as gco
from graphcast_ocean.evaluation import thresholds
from tests.evaluation.cases import forecast_of, noisy, remembering, table
from tests.helpers import series

MONTHS = pd.date_range("1990-01", periods=132, freq="MS")
GLOBE = {"lat": np.arange(-75.0, 76, 15), "lon": np.arange(0.0, 360, 30)}


@pytest.mark.parametrize("region, widest", [("global", 90), ("tropics", 20)])
def test_extremes_equal_plain_numpy(region, widest, monkeypatch):
    """Thresholds are gathered in many blocks, each cell has a variance of its own, and the forecast has a hole."""
    monkeypatch.setattr(thresholds, "BLOCK_BYTES", 1)
    data = remembering(MONTHS, **GLOBE)
    data = data * (1 + data.lon / 100).astype("f4")
    data.sst[:, 5, 0] = np.nan
    forecast = forecast_of(data, range(120, 130), 1, noisy(1.5))
    forecast.sst[:, :, 4, 1] = np.nan
    found = table(gco.score(forecast, data), region)
    past = data.sst.values[:120].reshape(10, 12, 11, 12)
    normal = past.mean(axis=0)
    ranked = np.sort((past - normal).reshape(120, 11, 12), axis=0)
    cells = forecast.sst[0, 0].notnull().values & (abs(data.lat.values) <= widest)[:, None]
    area = np.broadcast_to(np.cos(np.deg2rad(data.lat.values))[:, None], cells.shape)[cells]
    ours, true, normal = (own[:, cells] for own in (forecast.sst.values[:, 0], data.sst.values[121:131], normal[1:11]))
    expected = {}
    for kind, base in (("rqe", 0), ("rqe_anomaly", normal)):
        shares = np.array([[0.01, 0.05, 0.1], [0.9, 0.95, 0.99]])
        f, o = (np.quantile(own - base, shares, axis=1, weights=area, method="inverted_cdf") for own in (ours, true))
        expected[f"{kind}_low"], expected[f"{kind}_high"] = (
            (o - f)[0].sum() / abs(o[0]).sum(),
            (f - o)[1].sum() / abs(o[1]).sum(),
        )
        expected[kind] = ((o - f)[0].sum() + (f - o)[1].sum()) / abs(o).sum()

    def mean(values, where):
        return (values * where * area).sum() / (where * area).sum()

    beyond = {
        "low": lambda own: own - normal < ranked[11][cells],
        "high": lambda own: own - normal > ranked[-12][cells],
    }
    for side, event in beyond.items():
        h, f = mean(event(ours), event(true)), mean(event(ours), ~event(true))
        sedi = (np.log(f) - np.log(h) - np.log(1 - f) + np.log(1 - h)) / np.log(f * h * (1 - f) * (1 - h))
        expected |= {f"hit_rate_{side}": h, f"false_alarm_rate_{side}": f, f"sedi_{side}": sedi}
        expected[f"rmse_tail_{side}"] = mean((ours - true) ** 2, event(true)) ** 0.5
    expected["rmse_tail"] = mean((ours - true) ** 2, beyond["low"](true) | beyond["high"](true)) ** 0.5
    assert {metric: found["model", metric, 1] for metric in expected} == pytest.approx(expected, abs=1e-4)


def test_a_gaussian_climate_gives_the_analytic_rates():
    data = series(330, lat=np.arange(20.0), lon=np.arange(30.0))
    truth = forecast_of(data, range(300, 329), 1)
    other = forecast_of(series(330, lat=np.arange(20.0), lon=np.arange(30.0), seed=5), range(300, 329), 1)
    systems = {
        "damped": 10 + 0.6 * (truth - 10),
        "partly": 10 + 0.8 * (truth - 10) + 0.6 * (other - 10),
        "perfect": truth,
    }
    found = table(gco.score(systems, data, tail=0.05))
    assert found["damped", "rqe_anomaly", 1] == pytest.approx(-0.4, abs=0.005)
    assert (
        found["perfect", "rqe", 1] == found["perfect", "rmse_tail", 1] == 0 and found["perfect", "hit_rate_low", 1] == 1
    )
    both = multivariate_normal(cov=[[1, 0.8], [0.8, 1]]).cdf([norm.ppf(0.05)] * 2)
    assert found["partly", "hit_rate_high", 1] == pytest.approx(both / 0.05, abs=0.04)
    assert found["persistence", "false_alarm_rate_high", 1] == pytest.approx(0.05, abs=0.005)
    assert found["persistence", "sedi_high", 1] == pytest.approx(0, abs=0.08)


def test_thresholds_come_from_the_training_period_alone():
    """Later frames, ten times as wild, would leave no event."""
    data = series(60)
    data.sst[30:] = 10 + 10 * (data.sst[30:] - 10)
    forecast = forecast_of(data, range(50, 58), 1, lambda truth: 10 + (truth - 10) / 2)
    trained, unknown = (
        table(gco.score(own, data))["model", "hit_rate_high", 1]
        for own in (forecast.assign_attrs(training_period="2000-01-01/2000-01-30"), forecast)
    )
    assert trained > 0.8 and unknown < 0.6


def test_what_has_no_extremes_has_no_rows(messages):
    data = xr.merge([series(30), series(30, "mwd")])
    forecast = forecast_of(data, [20, 21], 1, noisy(1))

    def scored(**options):
        return set(gco.score(forecast, data, **options).query("metric.str.contains('rqe|tail')").variable)

    assert scored() == {"sst"} and scored(tail=0) == set() and "too few" not in messages.text
    assert not gco.score(forecast, data, tail=0.01).metric.str.contains("tail").any()
    assert "20 earlier frames, too few for thresholds" in messages.text
    with pytest.raises(gco.UserError, match=r"such as 0\.1.*not 90"):
        scored(tail=90)
