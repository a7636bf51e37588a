import numpy as np
import xarray as xr
from scipy.signal import lfilter
from typer import Typer
from typer.testing import CliRunner

from tests.helpers import series


def forecast_of(data, starts, steps, make=lambda truth: truth):
    """`make` turns the truth at [init_time, lead] into the forecast."""
    index = xr.DataArray(np.asarray(starts)[:, None] + np.arange(1, steps + 1), dims=("init_time", "lead"))
    truth = (
        data.isel(time=index)
        .rename(time="valid_time")
        .assign_coords(init_time=data.time.values[starts], lead=np.arange(1, steps + 1))
    )
    return make(truth)


def noisy(size, seed=1):
    """Makes forecasts with errors of this size."""
    random = np.random.default_rng(seed)
    return lambda truth: truth.map(lambda own: own + random.normal(0, size, own.shape).astype("f4"), keep_attrs=True)


def ensemble_of(forecast, members, spread):
    return noisy(spread)(forecast.expand_dims(member=members, axis=2))


def remembering(times, memory=0.7, **options):
    """A series in which each frame keeps a share of the anomaly before it."""
    data = series(times, **options)
    return data.map(lambda own: own.copy(data=10 + lfilter([1], [1, -memory], own - 10, axis=0).astype("f4")))


def printed(command, *arguments):
    (app := Typer()).command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def table(scores, region=None):
    own = scores[scores.region == (region or scores.region[0])]
    return own.set_index(["system", "metric", "lead"]).value.sort_index()
