"""Lets a step on the CPU reuse the memory of the step before.

XLA caches memory on accelerators, but on a CPU it allocates a step's temporaries afresh. Blocks that large go straight
to the kernel and back, so every page faults in again at every step: a quarter of the time on some machines.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

# From glibc's malloc.h. The threshold to go back to is where glibc settles by itself once large blocks are in use.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_DEFAULT_TRIM_THRESHOLD, _DEFAULT_MMAP_MAX = 64 << 20, 65_536
_LARGEST = 2**31 - 1


def _glibc() -> ctypes.CDLL | None:
    has_accelerator_plugin = find_spec("jax_plugins") or find_spec("libtpu")
    return None if has_accelerator_plugin or platform.libc_ver()[0] != "glibc" else ctypes.CDLL(None)


def share_one_heap() -> None:
    """Only glibc's main heap can keep large blocks. This has no effect once JAX has started its threads."""
    if libc := _glibc():
        libc.mallopt(_ARENA_MAX, 1)


@contextmanager
def reusing_memory(worthwhile: bool = True) -> Iterator[None]:
    """Freed memory stays with the process until the block ends. Fragments can double the peak, so a step that
    needs much of the machine's memory should do without."""
    libc = _glibc() if worthwhile else None
    if libc:
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, _LARGEST)
    try:
        yield
    finally:
        if libc:
            libc.mallopt(_MMAP_MAX, _DEFAULT_MMAP_MAX)
            libc.mallopt(_TRIM_THRESHOLD, _DEFAULT_TRIM_THRESHOLD)
            libc.malloc_trim(0)
