import json
import shutil

import numpy as np
import pytest
import xarray as xr
from distributed import LocalCluster

import graphcast_ocean as gco
from graphcast_ocean.data import prepared, statistics
from tests.helpers import START, assert_same_weights, ocean_experiment


@pytest.fixture(scope="module")
def store(ocean_store, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepared, "_CHUNK_BYTES", 8000)
        patch.setattr(prepared, "_SHARD_BYTES", 50_000)
        return gco.prepare(ocean_experiment(ocean_store), tmp_path_factory.mktemp("prepared") / "store").parent


def test_the_store_holds_the_wet_values_without_loss(store, ocean):
    opened = gco.open_dataset(store)
    xr.testing.assert_equal(
        opened, ocean[["thetao", "zos", "siconc", "10u", "2t", "deptho"]].where(ocean.glorys_mask.values[0])
    )
    assert opened.thetao.units == "degrees_C"


def test_every_command_gives_the_same_from_a_moved_store(store, ocean_model, ocean, tmp_path, monkeypatch):
    moved = shutil.copytree(store, tmp_path / "moved")
    monkeypatch.delattr(statistics, "compute_statistics")
    model = gco.train(moved / "experiment.toml", tmp_path / "run")
    assert_same_weights(model.folder, ocean_model.folder)
    xr.testing.assert_equal(model.forecast(moved, START, 3), ocean_model.forecast(ocean, START, 3))
    np.testing.assert_array_equal(*(gco.evaluate(m, tmp_path / "report", steps=3).value for m in (model, ocean_model)))


def test_an_unfinished_store_is_refused_and_then_finished_on_a_cluster(store, ocean_store, tmp_path):
    cut = shutil.copytree(store, tmp_path / "cut")
    shards = sorted(cut.glob("fields/*/c/*/0/0"))
    for path in (cut / "finished", *shards[1::2]):
        path.unlink()
    with pytest.raises(gco.UserError, match="unfinished"):
        gco.open_dataset(cut)
    written = shards[0].stat().st_mtime_ns
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        gco.prepare(ocean_experiment(ocean_store), cut, [f"loader.scheduler={cluster.scheduler_address}"])
        assert cluster.scheduler.n_tasks >= len(shards) // 2 > 4
    assert shards[0].stat().st_mtime_ns == written
    xr.testing.assert_equal(gco.open_dataset(cut), gco.open_dataset(store))


def test_a_region_is_coarsened_and_converted_only_once(ocean_store, tmp_path):
    data = {"region": {"lat": [-60, 60], "lon": [-100, 20]}, "resolution": 24, "offset": {"thetao": 273.15}}
    gco.prepare(
        ocean_experiment(
            ocean_store, data=data, split={"train": ["1993-01", "1993-01"], "test": ["1993-02-01", "1993-02-10"]}
        ),
        tmp_path / "store",
    )
    expected = gco.open_dataset(ocean_store, **data).thetao[:41]
    xr.testing.assert_equal(gco.open_dataset(tmp_path / "store", **data).thetao, expected)


def test_other_folders_and_newer_stores_are_refused(store, ocean_store, tmp_path):
    with pytest.raises(gco.UserError, match="prepared from other data"):
        gco.prepare(ocean_experiment(ocean_store, task={"forcing": []}), store)
    newer = shutil.copytree(store, tmp_path / "newer") / "prepared.json"
    newer.write_text(json.dumps(json.loads(newer.read_text()) | {"format_version": 2}))
    with pytest.raises(gco.UserError, match="format version 2"):
        gco.open_dataset(newer.parent)
    with pytest.raises(gco.UserError, match="not a prepared store"):
        gco.prepare(ocean_experiment(ocean_store), tmp_path)


@pytest.mark.parametrize("part", ["prepared.json", "axes/wet/zarr.json", "fields/1/zarr.json", "fields/2/c/1/0/0"])
def test_a_store_that_was_not_copied_whole_is_refused(store, tmp_path, part):
    path = shutil.copytree(store, tmp_path / "copy") / part
    path.write_text("{") if path.suffix else path.unlink()
    with pytest.raises(gco.UserError, match=r"damaged|lacks a part"):
        gco.open_dataset(tmp_path / "copy")


def test_a_conversion_is_not_dropped_in_silence(store):
    with pytest.raises(gco.UserError, match="not made with this offset"):
        gco.open_dataset(store, offset={"thetao": 273.15})
