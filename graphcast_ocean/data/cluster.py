"""Runs independent pieces of work on Dask: in local threads, or on a cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

import dask

from graphcast_ocean.console import tracked
from graphcast_ocean.errors import UserError

Result = TypeVar("Result")
# Each piece reads with threads of its own and may hold a gigabyte.
_LOCAL_PIECES = 4


def computed_in_order(
    pieces: Sequence[Callable[[], Result]], description: str, scheduler: str | None
) -> Iterator[Result]:
    """A few pieces at a time, so that results never pile up, and sums come out the same on any cluster."""
    with ExitStack() as stack:
        client: Any = "threads"
        width = min(os.cpu_count() or 1, _LOCAL_PIECES)
        if scheduler:
            from distributed import Client

            try:
                client = stack.enter_context(Client(scheduler, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise UserError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from None
            width = max(1, sum(client.nthreads().values()))

        def results() -> Iterator[Result]:
            for start in range(0, len(pieces), width):
                wave = [dask.delayed(piece, pure=False)() for piece in pieces[start : start + width]]
                yield from dask.compute(*wave, scheduler=client)

        yield from tracked(results(), len(pieces), description)
