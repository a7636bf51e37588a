"""Sets the process up for compiled steps."""

import ctypes
import os
import platform
from functools import cache
from importlib.util import find_spec

import jax

from graphcast_ocean.files import cache_folder

# glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX. Only the main arena holds blocks above 64 MiB.
_ALLOCATOR_SETTINGS = {-1: 2**31 - 1, -3: 2**30, -8: 1}


def prepare_runtime() -> None:
    """Best called before JAX starts its threads. What the caller has configured stays as it is."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    _reuse_freed_memory()


@cache
def _reuse_freed_memory() -> None:
    """On a CPU, XLA frees a step's temporaries after each call, and faulting them in again can take half the step.

    Blocks above 1 GiB still go back to the system, so that fragments of them cannot add up to more than it has.
    """
    is_configured = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not (is_configured or find_spec("jax_plugins") or find_spec("libtpu")):
        for setting, value in _ALLOCATOR_SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)
