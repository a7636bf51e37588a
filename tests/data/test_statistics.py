import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

from graphcast_ocean.data import statistics, sums
from graphcast_ocean.data.statistics import cached_statistics, compute_statistics
from tests.helpers import problem_of, series

MONTHS = pd.date_range("1990-01", periods=120, freq="MS")
SPLIT = {"train": ["1990", "1997"]}


def statistics_of(problem, function=compute_statistics, **options):
    return function(problem.record, problem.ticks("train"), problem.experiment.task, **options)


def pooled(array):
    return float(array.astype(float).weighted(np.cos(np.deg2rad(array.lat))).mean())


@pytest.fixture
def monthly():
    data = series(MONTHS)
    return (data + 101_300 + 4 * (data.time.dt.month == 7)).astype("f4").drop_isel(time=30)


def test_per_level_statistics_are_those_of_the_training_period(monthly, tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "_BLOCK_BYTES", 1)
    found = statistics_of(problem_of(monthly, tmp_path, ["sst"], split=SPLIT, task={"normalisation": "level"}))
    train = monthly.sst.sel(time=slice(None, "1997")).reindex(time=MONTHS[:96])
    assert found.mean[0] == pytest.approx(pooled(train), rel=1e-7)
    assert found.spread[0] == pytest.approx(pooled((train.astype(float) - pooled(train)) ** 2) ** 0.5, rel=1e-5)
    assert found.error_scale[0] == pytest.approx(pooled(train.diff("time") ** 2) ** 0.5, rel=1e-5)


def test_the_cycle_of_monthly_data_is_its_monthly_means(monthly, tmp_path):
    problem = problem_of(monthly, tmp_path, ["sst"], split=SPLIT)
    found, record = statistics_of(problem), problem.record
    by_month = monthly.sst.sel(time=slice(None, "1997")).astype(float).reindex(time=MONTHS[:96]).groupby("time.month")
    unpack, anomaly = record.domain.points.unpack, by_month - by_month.mean()
    np.testing.assert_allclose(
        unpack(found.cycle.basis(record.clock, record.clock.ticks[:12]) @ found.climatology[0]),
        by_month.mean(),
        atol=0.01,
    )
    np.testing.assert_allclose(unpack(found.local_spread[0]), anomaly.std("time"), rtol=1e-4)
    np.testing.assert_allclose(unpack(found.local_scale[0]), (anomaly.diff("time") ** 2).mean("time") ** 0.5, rtol=1e-4)


def test_scales_have_floors(tmp_path):
    data = series(MONTHS)
    data.sst[:, 0, 0] = -1.8
    data.sst[:, 0, 1] *= 1e-6
    data = data.assign(zero=0 * data.sst, noise=1e-12 * series(MONTHS).sst, deep=0 * data.sst + 34.7)
    problem = problem_of(data, tmp_path, list(data), split=SPLIT)
    found = statistics_of(problem)
    np.testing.assert_allclose(found.error_scale[1:], [1, 1, 34.7])
    assert found.local_scale[0].min() == pytest.approx(0.1 * found.error_scale[0])
    assert found.varies.sum(axis=1).tolist() == [11, 0, 0, 0]


def test_a_sample_of_times_comes_close(tmp_path):
    whole, sampled = (
        statistics_of(problem_of(series(900), tmp_path, ["sst"], task=task))
        for task in ({}, {"statistics_samples": 200})
    )
    assert sampled.error_scale != whole.error_scale
    assert sampled.error_scale == pytest.approx(whole.error_scale, rel=0.05)


def test_the_cache_is_used_until_the_file_changes(monthly, tmp_path, monkeypatch):
    problem = problem_of(monthly, tmp_path, ["sst"])
    first = statistics_of(problem, cached_statistics)
    with monkeypatch.context() as patched:
        patched.delattr(statistics, "compute_statistics")
        np.testing.assert_equal(vars(statistics_of(problem, cached_statistics)), vars(first))
    monthly.sst[17] += 5
    del problem
    (tmp_path / "data.nc").unlink()
    assert statistics_of(problem_of(monthly, tmp_path, ["sst"]), cached_statistics).spread[0] > first.spread[0]


def test_a_dask_cluster_gives_the_same_statistics(monthly, tmp_path):
    problem = problem_of(monthly, tmp_path, ["sst"])
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        remote = statistics_of(problem, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    np.testing.assert_equal(vars(remote), vars(statistics_of(problem)))
