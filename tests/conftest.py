import os
import socketserver
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Before any cloud client is imported: none may look for a metadata server or use the machine's credentials.
os.environ.update(
    GCSFS_NO_TELEMETRY="1",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    # A test that forgets its own server's address then meets a closed port here, not a public bucket.
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    JAX_PLATFORMS="cpu",
    # The models are tiny, so nearly all the time would go into optimising their machine code.
    XLA_FLAGS="--xla_backend_optimization_level=0",
)
# Test processes share what they compile; it goes when the process that made the folder ends.
if "GRAPHCAST_OCEAN_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="graphcast-ocean-", ignore_cleanup_errors=True)
    os.environ["GRAPHCAST_OCEAN_TEST_CACHE"] = _cache.name
os.environ["GRAPHCAST_OCEAN_CACHE"] = os.environ["GRAPHCAST_OCEAN_TEST_CACHE"]

# With the usual queue of 5, connections to an emulator are dropped and tried again a minute later.
socketserver.TCPServer.request_queue_size = 512

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=20)
settings.load_profile("seeded")

import graphcast_ocean as gco  # noqa: E402
from graphcast_ocean.console import log  # noqa: E402
from graphcast_ocean.data.sample_ocean import sample_ocean  # noqa: E402
from graphcast_ocean.parallel.compilation import use_compilation_cache  # noqa: E402
from tests.helpers import REFERENCE, ROOT, ocean_experiment  # noqa: E402

use_compilation_cache()


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("GRAPHCAST_OCEAN_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        message = f"No real data in {folder}; set GRAPHCAST_OCEAN_TEST_DATA."
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)
    return folder


@pytest.fixture
def messages(caplog):
    log.addHandler(caplog.handler)
    yield caplog
    log.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def ocean():
    return sample_ocean(resolution=12, days=60)


@pytest.fixture(scope="session")
def ocean_store(ocean, tmp_path_factory):
    path = tmp_path_factory.mktemp("ocean") / "ocean.zarr"
    ocean.to_zarr(path, zarr_format=2)
    return path


@pytest.fixture(scope="session")
def ocean_model(ocean_store, tmp_path_factory):
    return gco.train(ocean_experiment(ocean_store), tmp_path_factory.mktemp("runs") / "ocean")


@pytest.fixture(scope="session")
def deepmind_model(tmp_path_factory):
    return gco.import_deepmind(REFERENCE / "params.npz", REFERENCE, tmp_path_factory.mktemp("runs") / "deepmind")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Gmsh needs system libraries that pip cannot install. CI installs them."""
    report = yield
    if call.excinfo and "lacks a system library" in str(call.excinfo.value) and os.environ.get("CI") != "true":
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, str(call.excinfo.value))
    return report
