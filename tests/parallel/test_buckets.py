"""Run folders on gs://, against an emulator."""

import time

import pytest
from gcp_storage_emulator.server import create_server
from gcsfs.core import GCSFileSystem

import graphcast_ocean as gco
from graphcast_ocean.model import buckets
from graphcast_ocean.model.buckets import Mirror
from graphcast_ocean.training.metrics import read_metrics
from tests.helpers import assert_same_weights, ocean_experiment
from tests.servers import free_port


@pytest.fixture
def bucket(monkeypatch):
    server = create_server("127.0.0.1", port := free_port(), in_memory=True, default_bucket="runs")
    server.start()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    yield GCSFileSystem(token="anon", use_listings_cache=False, skip_instance_cache=True)
    server.stop()


def test_a_run_on_a_bucket_survives_a_broken_upload(bucket, ocean_model, ocean_store, monkeypatch, messages):
    send = GCSFileSystem._pipe_file

    async def until_step_four(self, path, *arguments, **options):
        if path.endswith("checkpoints/4/_CHECKPOINT_METADATA"):
            raise OSError("the line is down")
        return await send(self, path, *arguments, **options)

    with (
        monkeypatch.context() as broken,
        pytest.raises(gco.UserError, match="Cannot use gs://runs/a: the line is down"),
    ):
        broken.setattr(GCSFileSystem, "_pipe_file", until_step_four)
        gco.train(ocean_experiment(ocean_store), "gs://runs/a")
    assert bucket.find("runs/a/checkpoints/4")
    gco.train(ocean_experiment(ocean_store), "gs://runs/a")
    assert "Resuming gs://runs/a at step 2 of 6" in messages.text
    copy = gco.load("gs://runs/a").folder
    assert_same_weights(copy, ocean_model.folder)
    assert [line["loss"] for line in read_metrics(copy)] == [line["loss"] for line in read_metrics(ocean_model.folder)]
    steps = {name.split("/")[3] for name in bucket.find("runs/a/checkpoints")}
    assert steps == {path.name for path in (ocean_model.folder / "checkpoints").iterdir()}
    assert not bucket.find("runs/a/.leases")


def test_a_lease_keeps_others_out_until_it_expires(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "LEASE_SECONDS", 2.0)
    with Mirror("gs://runs/a").leased():
        time.sleep(2.5)
        with pytest.raises(gco.UserError, match="Another process is training"), Mirror("gs://runs/a").leased():
            pass
        with Mirror("gs://runs/ab").leased():
            pass
    bucket.pipe_file("runs/a/.leases/dead", b"held")
    with pytest.raises(gco.UserError, match=r"try again in \d s"), Mirror("gs://runs/a").leased():
        pass
    time.sleep(2.1)
    with (holder := Mirror("gs://runs/a")).leased():
        # As a job that took over during an outage would.
        bucket.rm_file(*bucket.find("runs/a/.leases"))
        time.sleep(2.5)
        with pytest.raises(gco.UserError, match="has expired, so nothing more is written"):
            holder.upload()


def test_other_places_are_left_alone(bucket, ocean_store):
    bucket.pipe_file("runs/data/thesis.tex", b"mine")
    with pytest.raises(gco.UserError, match="gs://runs/data exists and is not a run folder"):
        gco.train(ocean_experiment(ocean_store), "gs://runs/data")
    with pytest.raises(gco.UserError, match="not a run folder"):
        gco.load("gs://runs/data")
    with pytest.raises(gco.UserError, match="on disk or on gs://"):
        gco.train(ocean_experiment(ocean_store), "s3://runs/a")
    assert bucket.find("runs") == ["runs/data/thesis.tex"]
