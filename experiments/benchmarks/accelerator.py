"""Every measurement that needs a GPU: three checks, and the step of OGS's ocean model beside the plain formulation.

It exits with status 1 if a check fails. With --small it runs anywhere in a few minutes, which only tries the script.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from made_up import Example, example, one_device, points_at, weather_example
from side_plain import plain_job
from timing import compiled_job

from graphcast_ocean.data.channels import Channels, Variable
from graphcast_ocean.mesh.cache import cached_mesh
from graphcast_ocean.mesh.extras import optional
from graphcast_ocean.mesh.recipe import MeshSettings
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.parallel.hardware import GIB, peak_memory
from graphcast_ocean.parallel.policy import ComputeSettings
from graphcast_ocean.training.pace import seconds_per_step
from graphcast_ocean.training.settings import Stage

CHECKED = {"resolution": 1.0, "refinement": 5, "width": 128, "layers": 16, "batch": 1}
SMALL = {"resolution": 10.0, "refinement": 2, "width": 32, "layers": 4, "batch": 1}
BFLOAT16_ERROR, ROUNDING_ERROR = 0.05, 1e-3
REPEATS = 5


def gradient(case: Example, **settings: Any) -> tuple[np.ndarray, int]:
    """With the bytes of the step's temporaries on the device."""
    function, *arguments = case.gradient_step(ComputeSettings(**settings))
    compiled = jax.jit(function).lower(*arguments).compile()
    values = ravel_pytree(jax.device_get(compiled(*arguments).gradient))[0]
    return np.asarray(values), compiled.memory_analysis().temp_size_in_bytes


def error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def precision(small: bool) -> bool:
    case = weather_example(SMALL if small else CHECKED)
    off = error(*(gradient(case, precision=kind, policy="recompute")[0] for kind in ("bfloat16", "float32")))
    print(f"The gradient in bfloat16 differs from that in float32 by {off:.2%}.")
    return 0 < off < BFLOAT16_ERROR


def offload(small: bool) -> bool:
    case = weather_example(SMALL if small else CHECKED)
    # Equal chunks, so that only the offloading differs.
    (found, less), (expected, more) = (
        gradient(case, precision="float32", policy=name, chunk_edges=16384) for name in ("offload", "recompute")
    )
    print(f"Offloading changes the gradient by {error(found, expected):.1e}, in {less / more:.0%} of the memory.")
    return error(found, expected) < ROUNDING_ERROR and (less < more or not one_device().accelerated)


def bits(small: bool) -> bool:
    print(hashlib.sha256(gradient(weather_example(SMALL if small else CHECKED))[0].tobytes()).hexdigest())
    return True


def ocean_model(small: bool) -> Example:
    """205 state channels, one input day, a coastline mesh of 120 km, width 512 and 16 layers."""
    points, depths = points_at(10.0 if small else 0.25, ocean=True), tuple(map(float, range(50)))
    variables = (
        *(Variable(name=f"layered{n}", role="state", levels=depths, level_kind="depth") for n in range(4)),
        *(Variable(name=f"surface{n}", role="state") for n in range(5)),
        *(Variable(name=f"forcing{n}", role="forcing", with_history=True) for n in range(9)),
        Variable(name="seabed", role="static"),
    )
    mesh = cached_mesh(MeshSettings.parse({"size": 1500 if small else 120}), points)
    network = NetworkSettings(kind="graphcast", width=32 if small else 512, layers=4 if small else 16)
    return example(Channels(variables=variables, history=1, step="1d"), points, mesh, network)


def ours(small: bool) -> bool:
    case = ocean_model(small)
    print(f"{len(case.domain.points):,} wet points, {len(case.run.mesh):,} nodes, bfloat16, on {one_device()}.")
    # The leanest first, since the peak of a process only rises.
    for policy in ("regroup", "recompute"):
        settings = ComputeSettings(precision="bfloat16", policy=policy)
        job, sizer = compiled_job(*case.gradient_step(settings)), case.sizer(settings)
        alone = min(job()["seconds"] for _ in range(REPEATS))
        del job
        whole = seconds_per_step(Stage(steps=1), sizer, sizer.choose(settings))
        print(
            f"`{policy}`: {alone:.3g} s for the gradient, and {whole:.3g} s with the optimiser and a transfer of the "
            f"batch that is not overlapped; peak {peak_memory() / GIB:.3g} GiB."
        )
    return True


def plain(small: bool) -> bool:
    try:
        job = plain_job(ocean_model(small), "bfloat16", training=True)
        alone = min(job()["seconds"] for _ in range(REPEATS))
        print(f"The plain formulation: {alone:.3g} s for the gradient; peak {peak_memory() / GIB:.3g} GiB.")
    except jax.errors.JaxRuntimeError as failure:
        if "RESOURCE_EXHAUSTED" not in str(failure):
            raise
        print(f"The plain formulation does not fit: {str(failure).splitlines()[0]}")
    return True


PARTS = {part.__name__: part for part in (precision, offload, bits, ours, plain)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--part", choices=PARTS, help="only this one, in this process")
    options = parser.parse_args()
    if options.part:
        if not (options.small or one_device().accelerated):
            sys.exit("JAX sees no accelerator. Install the extra `cuda`, or try the script with --small.")
        sys.exit(not PARTS[options.part](options.small))

    # Each in a process of its own, which compiles anew and has the device's memory to itself.
    def run(part: str, **keywords: Any) -> subprocess.CompletedProcess[str]:
        return subprocess.run([sys.executable, *sys.argv, "--part", part], text=True, check=False, **keywords)

    def reruns_agree(flags: str) -> bool:
        environment = os.environ | {"XLA_FLAGS": flags}
        first, second = (run("bits", stdout=subprocess.PIPE, env=environment) for _ in range(2))
        if first.returncode or second.returncode:
            sys.exit(1)
        agree = first.stdout == second.stdout
        print(f"Two processes give {'the same' if agree else 'other'} bits with XLA_FLAGS={flags!r}.", flush=True)
        return agree

    optional("gmsh")
    # Each process times the kernels for itself, and may choose others.
    reproducible = reruns_agree("") or reruns_agree("--xla_gpu_autotune_level=0")
    failed = [part for part in PARTS if part != "bits" and run(part).returncode]
    if failed := failed + ["bits"] * (not reproducible):
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
