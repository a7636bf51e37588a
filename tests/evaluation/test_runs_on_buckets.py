import pandas as pd
import pytest

import graphcast_ocean as gco
from graphcast_ocean.cli.evaluate import evaluate
from graphcast_ocean.cli.inspect import inspect
from tests.evaluation.cases import printed
from tests.parallel.test_buckets import bucket  # noqa: F401


def test_a_run_on_a_bucket_is_scored_and_described_as_on_disk(bucket, ocean_model, tmp_path):  # noqa: F811
    for file in filter(lambda path: path.is_file(), ocean_model.folder.iterdir()):
        bucket.pipe_file(f"runs/remote/{file.name}", file.read_bytes())
    assert printed(inspect, "gs://runs/remote") == printed(inspect, ocean_model.folder)
    printed(evaluate, "gs://runs/remote/", "--steps", 3, "--no-oceanbench", "--out", tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), gco.score(ocean_model, steps=3), rtol=1e-5)
    page = (tmp_path / "report.html").read_text()
    assert "Forecast report: remote" in page and "Validation loss" in page
    with pytest.raises(gco.UserError, match=r"gs://runs/report/report\.html is a URL"):
        printed(evaluate, "gs://runs/remote", "--out", "gs://runs/report")
