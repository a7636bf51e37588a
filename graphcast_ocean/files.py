"""Writing so that nothing is ever half written, and format versions."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from graphcast_ocean.errors import UserError


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", suffix=".partial", dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        if draft.is_file():
            with draft.open("rb") as written:
                os.fsync(written.fileno())
        elif path.is_dir():
            path.replace(scratch / f"{path.name}.replaced")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as draft:
        draft.write_text(text, encoding="utf-8")


def is_occupied(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def cache_folder(purpose: str) -> Path:
    return Path(os.environ.get("GRAPHCAST_OCEAN_CACHE") or user_cache_path("graphcast-ocean")) / purpose


def check_format_version(found: object, supported: int, path: Path | str) -> None:
    if found != supported:
        raise UserError(
            f"{path} has format version {found}, but this release reads version {supported}.\nUpgrade graphcast-ocean."
        )
