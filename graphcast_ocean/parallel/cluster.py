"""Several processes as one job: finding each other, agreeing, and stopping together."""

import itertools
import json
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax

from graphcast_ocean.console import log
from graphcast_ocean.errors import UserError

Result = TypeVar("Result")

_COORDINATOR, _PROCESSES, _PROCESS = "JAX_COORDINATOR_ADDRESS", "GRAPHCAST_OCEAN_PROCESSES", "GRAPHCAST_OCEAN_PROCESS"
_HOST_TIMEOUT, _DEFAULT_TIMEOUT_SECONDS = "GRAPHCAST_OCEAN_HOST_TIMEOUT", 100
# The leader may take hours over statistics. A process that has died is noticed by its heartbeat, not by this.
_PATIENCE_MS = 7 * 24 * 3600 * 1000
_meetings = itertools.count()


def cluster_arguments() -> dict[str, Any] | None:
    """For `jax.distributed.initialize`, or None for a process on its own. Nothing is probed for."""
    if _integer(_PROCESSES, 1) > 1:
        count, index, address = _integer(_PROCESSES, 1), _integer(_PROCESS, -1), os.environ.get(_COORDINATOR, "")
        if not 0 <= index < count or ":" not in address:
            raise UserError(
                f"With {_PROCESSES}={count}, set {_PROCESS} to a number from 0 to {count - 1}, "
                f"and {_COORDINATOR} to HOST:PORT of process 0."
            )
        # JAX would listen on every interface, even for a job within one machine.
        bind = {"coordinator_bind_address": address} if address.startswith(("127.", "localhost:")) else {}
        given = {"coordinator_address": address, "num_processes": count, "process_id": index}
        return {"cluster_detection_method": "deactivate", **given, **bind}
    if (tasks := _integer("SLURM_STEP_NUM_TASKS", 1)) > 1:
        # JAX takes one GPU for each task, which would leave the others idle where a task has a node to itself.
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        takes_all = tasks == _integer("SLURM_STEP_NUM_NODES", 0) or len(gpus) == 1
        return {"cluster_detection_method": "slurm", "local_device_ids": list(range(len(gpus))) if takes_all else None}
    if _integer("OMPI_COMM_WORLD_SIZE", 1) > 1:
        return {"cluster_detection_method": "ompi"}
    # JAX sets the first of these when it finds a TPU.
    return {} if "TPU_ML_PLATFORM" in os.environ and "TPU_SKIP_MDS_QUERY" not in os.environ else None


def join_cluster() -> None:
    """Unless the caller has done so. Afterwards only the leader logs."""
    if not jax.distributed.is_initialized() and (arguments := cluster_arguments()) is not None:
        # It would take SIGTERM for itself, and act on it only through a call that the training loop has no use for.
        jax.config.update("jax_enable_preemption_service", False)
        limit = _integer(_HOST_TIMEOUT, _DEFAULT_TIMEOUT_SECONDS)
        jax.distributed.initialize(**arguments, heartbeat_timeout_seconds=limit, shutdown_timeout_seconds=limit)
    if not is_leader():
        log.setLevel(logging.ERROR)


def is_leader() -> bool:
    return jax.process_index() == 0


def on_leader(function: Callable[[], Result]) -> Result:
    """Only the leader calls `function`. Every process gets its result, which must be JSON, or its refusal."""
    if jax.process_count() == 1:
        return function()
    key = f"graphcast_ocean/{next(_meetings)}"
    if not is_leader():
        outcome = json.loads(_coordinator().blocking_key_value_get(key, _PATIENCE_MS))
        if "error" in outcome:
            raise UserError(outcome["error"])
        return outcome["result"]
    try:
        result = function()
    except Exception as error:
        _coordinator().key_value_set(key, json.dumps({"error": str(error)}))
        raise
    _coordinator().key_value_set(key, json.dumps({"result": result}))
    return result


def wait_for_all() -> None:
    """Collectives time out when a process comes late to the first of them; this does not."""
    if jax.process_count() > 1:
        _coordinator().wait_at_barrier(f"graphcast_ocean/{next(_meetings)}", _PATIENCE_MS)


@contextmanager
def explaining_lost_hosts() -> Iterator[None]:
    """Not a UserError, whose exit status tells a launch script that trying again is of no use."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if jax.process_count() == 1:
            raise
        raise SystemExit(
            f"Error: process {jax.process_index()} cannot go on, perhaps because another has died: "
            f"{str(error).splitlines()[0][:300]}\nThe same command resumes from the last checkpoint."
        ) from error


@contextmanager
def termination_request() -> Iterator[threading.Event]:
    """Within the block, SIGTERM only sets the event."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return
    before = signal.signal(signal.SIGTERM, lambda *_: requested.set())
    try:
        yield requested
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)


def _coordinator() -> Any:
    # JAX has no public name for its key-value store, and Orbax's is the one that is kept up.
    from orbax.checkpoint import multihost

    return multihost.get_jax_distributed_client()


def _integer(variable: str, default: int) -> int:
    try:
        return int(os.environ.get(variable) or default)
    except ValueError:
        raise UserError(f'{variable} must be a whole number, not "{os.environ[variable]}".') from None
