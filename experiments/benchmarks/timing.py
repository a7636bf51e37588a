"""Timing shared by our side of a benchmark and the peer's, which runs in another interpreter."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax

Job = Callable[[], dict[str, float]]


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def compiled_job(function: Callable[..., Any], *arguments: Any) -> Job:
    """Compiles and warms up; each call of the result then times one run."""
    arguments = jax.device_put(arguments)
    compiled = jax.jit(function).lower(*arguments).compile()
    devices = len(jax.tree.leaves(arguments)[0].sharding.device_set)
    temporaries = devices * compiled.memory_analysis().temp_size_in_bytes
    seconds(lambda: compiled(*arguments))
    return lambda: {"seconds": seconds(lambda: compiled(*arguments)), "bytes": temporaries}


def serve(make_job: Callable[[str, dict[str, Any]], Job]) -> None:
    """Runs the job on each line of standard input, so that the caller can interleave two programs."""
    jobs: dict[str, Job] = {}
    print(json.dumps({"jax": jax.__version__, "device": jax.devices()[0].device_kind}), flush=True)
    for line in sys.stdin:
        if line not in jobs:
            jobs[line] = make_job(*json.loads(line))
        print(json.dumps(jobs[line]()), flush=True)
