import numpy as np
import pytest
import xarray as xr

import graphcast_ocean as gco
from tests.helpers import ROOT

START = "2005-06-20"


@pytest.fixture(scope="module")
def path(real_data):
    return real_data / "as_downloaded" / "copernicus" / "dt_med_allsat_phy_l4_2005T2.nc"


@pytest.fixture(scope="module")
def model(path, tmp_path_factory):
    small = [
        f"data.path={path}",
        f"data.parent={path}",
        "training.steps=2",
        "network.width=8",
        "training.validation_samples=2",
    ]
    return gco.train(
        ROOT / "experiments" / "western_mediterranean.toml", tmp_path_factory.mktemp("runs") / "sea", small
    )


def rim_of(model):
    domain = model.run.domain
    return domain.points.unpack(np.isin(np.arange(len(domain.points)), domain.rim), land=False)


def test_the_rim_lies_along_open_edges_only(model):
    rim, wet = rim_of(model), model.run.domain.points.wet
    assert not rim[3:-3, 3:-3].any()
    assert rim[wet[:, :3].all(axis=1), :3].all() and rim[:, -1].sum() == wet[:, -1].sum() > 10


def test_the_rim_is_the_parents_and_drives_the_interior(model, path):
    data, rim = gco.open_dataset(path).load(), rim_of(model)
    forecast, raised = (model.forecast(data, START, 3, parent=parent).adt[0] for parent in (data, data + 0.1))
    truth = data.adt.sel(time=forecast.valid_time, lat=forecast.lat, lon=forecast.lon)
    np.testing.assert_array_equal(forecast.values[:, rim], truth.values[:, rim].astype("f4"))
    assert np.nanmax(abs(raised - forecast).values[-1][~rim]) > 1e-6
    held = model.forecast(data.sel(time=slice(None, START)), START, 3, hold_boundary=True).adt[0].values[:, rim]
    assert (held == held[0]).all()
    with pytest.raises(gco.UserError, match="boundary can take the forecast is 2005-06-21"):
        model.forecast(data.sel(time=slice(None, "2005-06-21")), START, 3)


def test_the_rim_is_left_out_of_loss_and_scores(model, path):
    data = gco.open_dataset(path).load()
    forecast = model.forecast(data, START, 3)
    spoilt = forecast.assign(adt=forecast.adt + xr.DataArray(rim_of(model), dims=("lat", "lon")))
    np.testing.assert_array_equal(gco.score(spoilt, data).value, gco.score(forecast, data).value)
    assert model.run.domain.scored_mask(model.run.channels).sum() == len(model.run.domain.points) - rim_of(model).sum()


def test_a_parent_in_another_calendar_is_refused(model, path):
    with pytest.raises(gco.UserError, match="noleap calendar"):
        model.forecast(path, START, 1, parent=xr.load_dataset(path).convert_calendar("noleap"))
