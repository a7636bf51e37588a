"""On a CPU, XLA frees a step's temporaries after each call, and faulting them in again can take half the step."""

import ctypes
import os
import sys
from importlib.util import find_spec

# glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX. Only the main arena holds blocks above 64 MiB.
_SETTINGS = {-1: 2**31 - 1, -3: 2**30, -8: 1}


def reuse_freed_memory() -> None:
    """Must precede every other thread, which would make a second arena. Importing pandas starts one.

    Blocks above 1 GiB still go back to the system, so that fragments of them cannot add up to more than it has.
    """
    is_configured = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if sys.platform != "linux" or is_configured or find_spec("jax_plugins") or find_spec("libtpu"):
        return
    if hasattr(library := ctypes.CDLL(None), "gnu_get_libc_version"):
        for setting, value in _SETTINGS.items():
            library.mallopt(setting, value)
