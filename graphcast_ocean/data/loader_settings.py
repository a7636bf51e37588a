"""The `[loader]` table. It stands apart from the loader, because importing Grain imports JAX."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from graphcast_ocean.data.record import DEFAULT_THREADS
from graphcast_ocean.settings import Settings


class LoaderSettings(Settings):
    """None of these changes what a run computes."""

    memory_gb: PositiveFloat = 4.0
    """The bound on batches that are read ahead or in use. A record under half of it is held whole."""
    threads: PositiveInt = DEFAULT_THREADS
    """Reads in flight for each batch."""
    workers: NonNegativeInt = 0
    """Grain worker processes; zero reads in threads."""
    scheduler: str | None = None
    """The address of a Dask scheduler, for statistics and `prepare`."""
