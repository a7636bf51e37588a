"""The shipped experiments, scaled down, against emulators on this machine."""

import json
import logging

import boto3
import gcsfs
import numpy as np
import pytest
import xarray as xr
from gcp_storage_emulator.server import create_server
from moto.server import ThreadedMotoServer

import graphcast_ocean as gco
from graphcast_ocean.training.metrics import read_metrics
from tests import archives
from tests.helpers import ROOT, assert_same_weights, ocean_experiment
from tests.servers import files_of, free_port, http_server

ARCO = "dataset/tres=1d/res=0p25/levels=10"
SMALL = ["training.steps=2", "training.batch=1", "training.validation_samples=1", "loader.threads=4"]
NARROW = ["mesh.refinement=1", "network.width=8", "network.layers=1"]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    client = boto3.client("s3", endpoint_url=(endpoint := f"http://127.0.0.1:{port}"))
    archives.arco_ocean(folder := tmp_path_factory.mktemp("arco") / "store")
    for bucket in ("ogs-arco-ocean", "private"):
        client.create_bucket(Bucket=bucket)
        for name, content in files_of(folder):
            if bucket != "private" or name.startswith(("zos", "l", "time", "depth/", ".zgroup")):
                client.put_object(Bucket=bucket, Key=f"{ARCO}/{name}", Body=content)
    public = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": "arn:aws:s3:::ogs-arco-ocean/*"}
    client.put_bucket_policy(
        Bucket="ogs-arco-ocean", Policy=json.dumps({"Version": "2012-10-17", "Statement": [public]})
    )
    yield endpoint, folder
    server.stop()


@pytest.fixture(scope="module")
def gcs():
    server = create_server("127.0.0.1", port := free_port(), in_memory=True)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


def split_of(month, *days):
    periods = zip(("train", "validation", "test"), days[::2], days[1::2], strict=True)
    return "split={" + ", ".join(f'{name}=["{month}-{a}", "{month}-{b}"]' for name, a, b in periods) + "}"


def run_end_to_end(name, folder, overrides):
    overrides = [*overrides, f"data.cache={folder / 'cache'}"]
    model = gco.train(ROOT / "experiments" / f"{name}.toml", folder / "run", SMALL + overrides)
    scores = gco.evaluate(model, folder / "report", steps=1, every=100)
    assert np.isfinite(scores.value).all() and np.isfinite(read_metrics(model.folder)[-1]["validation_loss"])
    assert set(scores.variable) == {variable.name for variable in model.run.channels.predicted}
    return model


@pytest.mark.parametrize("name", ["arco_ocean", "arco_ocean_full", "arco_ocean_1deg"])
def test_arco_ocean_experiments(s3, tmp_path, name):
    split = split_of("1993-01", "01", "04", "05", "06", "07", "08")
    coarser = ["data.resolution=30"] if "1deg" in name else []
    model = run_end_to_end(name, tmp_path, [f"data.endpoint={s3[0]}", split, *NARROW[1:], "mesh.size=1500", *coarser])
    assert model.run.mesh.kind == "coastline" and len(model.run.mesh.long_edges)
    thetao = next(variable for variable in model.run.channels.variables if variable.name == "thetao")
    wet = model.run.domain.mask[model.run.channels.span([thetao])].sum(axis=1)
    assert thetao.levels[0] == pytest.approx(0.494025) and len(wet) == 10
    assert coarser or list(wet) == list(xr.open_zarr(s3[1]).glorys_mask.sum(["lat", "lon"]).values)


def test_a_private_bucket_opens_with_the_usual_credentials(s3):
    opened = gco.open_dataset(f"s3://private/{ARCO}", endpoint=s3[0])
    np.testing.assert_array_equal(opened.zos[3], xr.open_zarr(s3[1]).zos[3])


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("era5_5p6deg", "64x32"),
        ("era5_1p5deg", "240x121"),
        ("era5_0p25deg", "hourly"),
        ("finetune_deepmind", "1440x721"),
    ],
)
def test_era5_experiments(gcs, deepmind_model, tmp_path, name, layout):
    url = gco.Experiment.read(ROOT / "experiments" / f"{name}.toml").data.path[0].removeprefix("gs://")
    archives.era5(tmp_path / "store", layout)
    bucket = gcsfs.GCSFileSystem(token="anon", endpoint_url=gcs, project="test")
    if not bucket.exists(url.split("/")[0]):
        bucket.mkdir(url.split("/")[0])
    bucket.pipe({f"{url}/{key}": content for key, content in files_of(tmp_path / "store")})
    hourly, six_hourly = ("01T17", "01T18", "02T00", "02T01", "09"), ("02T06", "02T12", "03T12", "03T18", "04")
    split = split_of("2000-01", "01", *(hourly if layout == "hourly" else six_hourly))
    size = [f"training.init={deepmind_model.folder}", "training.steps=1"] if name == "finetune_deepmind" else NARROW
    model = run_end_to_end(name, tmp_path, [f"data.endpoint={gcs}", split, *size])
    assert len(model.run.channels.predicted) == 11 and model.run.domain.points.wet.all()


def test_a_slow_and_failing_server_gives_the_same_weights(ocean_model, ocean_store, tmp_path):
    with http_server(ocean_store.parent, delay=0.05, failures=0.05) as (address, statuses):
        gco.train(ocean_experiment(f"{address}/ocean.zarr", loader={"memory_gb": 1e-3}), tmp_path / "run")
    assert sum(status == 503 for _, status in statuses) > 10
    assert_same_weights(tmp_path / "run", ocean_model.folder)


def test_a_cache_spares_the_second_download(ocean, ocean_store, tmp_path):
    with http_server(ocean_store.parent) as (address, statuses):
        for _ in range(2):
            statuses.clear()
            np.testing.assert_array_equal(
                gco.open_dataset(f"{address}/ocean.zarr", cache=tmp_path).zos[:5], ocean.zos[:5]
            )
    assert statuses and not [path for path, _ in statuses if "/zos/" in path]


def test_a_netcdf_file_opens_by_url(ocean, tmp_path):
    ocean[["zos"]].to_netcdf(tmp_path / "a.nc")
    with http_server(tmp_path) as (address, _):
        np.testing.assert_array_equal(gco.open_dataset(f"{address}/a.nc").zos, ocean.zos)
        with pytest.raises(gco.UserError, match="Cannot open"):
            gco.open_dataset(f"{address}/absent.zarr")
