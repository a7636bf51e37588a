"""Users' own code, named as "package.module:Name" or "file.py:Name"."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import AfterValidator, ValidationInfo

from graphcast_ocean.errors import UserError, nearest_names

Code = Callable[..., Any]
_IMPORT_PATH = re.compile(r"(.+\.py|[\w.]+):[\w.<>]+")


def built_in_or_foreign(names: Sequence[str]) -> AfterValidator:
    """For a setting that takes one of `names`, or an import path. A file is relative to the settings' own."""

    def check(name: str, info: ValidationInfo) -> str:
        if name in names:
            return name
        if not _IMPORT_PATH.fullmatch(name):
            raise ValueError(f'there is no "{name}". Nearest: {nearest_names(name, names)}; or give "module:Name"')
        place, _, attribute = name.rpartition(":")
        return f"{Path(info.context or '.', place).resolve()}:{attribute}" if place.endswith(".py") else name

    return AfterValidator(check)


def is_foreign(name: str | None) -> bool:
    return ":" in (name or "")


def import_path(code: Code) -> str:
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def import_code(name: str) -> Code:
    """Runs the module, so the name must come from the caller, or be one that the caller has allowed."""
    place, _, attribute = name.rpartition(":")
    try:
        found: Any = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except (ImportError, OSError) as error:
        raise UserError(f'Cannot import "{name}": {error}.') from error
    for part in attribute.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise UserError(f'{place} has no class or function "{attribute}".')
    return found


def _run_file(path: Path) -> ModuleType:
    """Once for each version of the file, so that steps compiled for its classes stay in use."""
    name = f"{path.stem}_{sha256(path.read_bytes()).hexdigest()[:12]}"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, path)
        # Dataclasses look their module up while it runs.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
