"""A CPU as two devices."""

import os

import pytest
import xarray as xr

import graphcast_ocean as gco
from graphcast_ocean.parallel import hardware
from graphcast_ocean.training.metrics import read_metrics
from tests.helpers import START, ocean_experiment


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch, ocean_model):
    monkeypatch.setattr(hardware, "_HALVED_FLOPS", (0, 1e12))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)


def test_they_train_and_forecast_as_the_whole_does(ocean_model, ocean_store, tmp_path, messages, monkeypatch):
    model = gco.train(ocean_experiment(ocean_store), tmp_path)
    assert "on 2 × half a cpu as 2 × 1" in messages.text
    found, expected = ([line["loss"] for line in read_metrics(own.folder)] for own in (model, ocean_model))
    assert found == pytest.approx(expected, rel=1e-4)
    forecast = model.forecast(ocean_store, START, 2)
    assert [engine.forecaster.layout.partitions for engine in model._engines.values()] == [2]
    monkeypatch.undo()
    xr.testing.assert_allclose(forecast, ocean_model.forecast(ocean_store, START, 2), atol=1e-3)


def test_a_job_that_cannot_keep_both_busy_takes_the_whole(ocean_store, tmp_path, messages):
    gco.train(ocean_experiment(ocean_store, training={"batch": 1, "steps": 0}, compute={"partitions": 1}), tmp_path)
    assert "float32 on cpu," in messages.text
