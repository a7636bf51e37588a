import tracemalloc

import numpy as np
import xarray as xr

from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.loader import Loader, ShuffledStarts
from graphcast_ocean.data.loader_settings import LoaderSettings
from graphcast_ocean.data.samples import Sampler
from graphcast_ocean.training.problem import define_problem
from tests.helpers import experiment, problem_of, series


def test_each_epoch_has_every_start_once_in_a_new_order():
    order = np.concatenate([ShuffledStarts(np.arange(10), 4, 5, seed=3)[step] for step in range(5)])
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10)) and list(order[:10]) != list(order[10:])


def test_memory_stays_within_the_bound_however_long_the_record(tmp_path):
    def peak(frames):
        (tmp_path / str(frames)).mkdir()
        problem = problem_of(
            series(frames, lat=np.linspace(-60, 60, 121), lon=np.arange(360.0)), tmp_path / str(frames), ["sst"]
        )
        tracemalloc.start()
        loader = Loader(Sampler(problem.record, Cycle()), LoaderSettings(memory_gb=0.01), problem.ticks("train"))
        assert sum(1 for _ in loader.batches(ShuffledStarts(problem.starts("train", 1)[0], 2, 30, 0), 1)) == 30
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert max(peak(30), peak(300)) < 1e7


def test_one_read_takes_only_the_chunks_that_it_needs(ocean, tmp_path):
    ocean.to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding={"thetao": {"chunks": (1, 1, 16, 30)}})
    record = define_problem(experiment(tmp_path / "a.zarr", ["thetao"], task={"levels": [77.85]})).record
    for chunk in (tmp_path / "a.zarr").glob("*/*.*.*"):
        if chunk.parent.name != "glorys_mask" and chunk.name not in ("4.1.0.0", "5.1.0.0", "6.1.0.0"):
            chunk.write_bytes(b"never read")
    batch = Sampler(record, Cycle()).batch(record.clock.ticks[[5]], 1)
    xr.testing.assert_equal(
        ocean.thetao[6, 1].copy(data=record.domain.points.unpack(batch.targets[0, 0, 0])), ocean.thetao[6, 1]
    )
