"""The optional libraries, and what to tell a user who lacks one."""

import ctypes
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from graphcast_ocean.errors import UserError

GMSH_LIBRARIES = "libglu1-mesa libgl1 libxrender1 libxcursor1 libxfixes3 libxft2 libxinerama1 libgomp1"
_GDAL = (
    'conda install -c conda-forge gdal, or apt-get install libgdal-dev and pip install "gdal==$(gdal-config --version)"'
)


def optional(name: str) -> Any:
    package = name.split(".")[0]
    try:
        return import_module(name)
    except ImportError as error:
        extra, first = (
            ("seamsh", f"Install GDAL ({_GDAL}), then: ") if package == "seamsh" else ("mesh", "Install it: ")
        )
        raise UserError(f"This needs {package} ({error}).\n{first}pip install '.[{extra}]', in a clone.") from None
    except OSError as error:
        raise UserError(
            f"{package} lacks a system library ({error}).\nOn Debian or Ubuntu: apt-get install {GMSH_LIBRARIES}"
        ) from None


@contextmanager
def _surviving_broken_pipes() -> Iterator[None]:
    """Gmsh restores SIGPIPE's default, under which a dropped connection would end the process without a word."""
    if not hasattr(signal, "SIGPIPE"):
        yield
        return
    # Python's own `signal.signal` works only in the main thread.
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    restore = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
    handler = get(signal.SIGPIPE)
    try:
        yield
    finally:
        restore(signal.SIGPIPE, handler)


@contextmanager
def gmsh_session(options: Mapping[str, float], close: bool = True) -> Iterator[Any]:
    """Gmsh with an empty model. Its state is global, so a session that the caller has open is left as it was."""
    gmsh = optional("gmsh")
    was_open = gmsh.isInitialized()
    if not was_open:
        with _surviving_broken_pipes():
            gmsh.initialize(readConfigFiles=False, interruptible=False)
    # One thread, because several give another mesh each time.
    options = {"General.Terminal": 0, "General.NumThreads": 1, **options}
    before, model = {name: gmsh.option.getNumber(name) for name in options}, gmsh.model.getCurrent()
    for name, value in options.items():
        gmsh.option.setNumber(name, value)
    gmsh.model.add("graphcast_ocean")
    try:
        yield gmsh
    finally:
        if was_open or not close:
            gmsh.model.setCurrent("graphcast_ocean")
            gmsh.model.remove()
            gmsh.model.setCurrent(model)
            for name, value in before.items():
                gmsh.option.setNumber(name, value)
        else:
            gmsh.finalize()
