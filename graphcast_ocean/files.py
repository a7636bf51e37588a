"""Writing so that nothing is ever half written, and format versions."""

import errno
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from graphcast_ocean.errors import UserError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NEARLY_FULL_BYTES = 1 << 20


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", suffix=".partial", dir=path.parent))
    draft, replaced = scratch / path.name, scratch / f"{path.name}.replaced"
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb") as written:
                os.fsync(written.fileno())
        elif path.is_dir():
            path.replace(replaced)
        draft.replace(path)
    except Exception as error:
        if isinstance(error, UserError) or not _lacked_room(error, scratch):
            raise
        cause = "Most likely the disk is full, or over its quota. Nothing was replaced."
        raise OSError(f"Cannot write {path} ({str(error)[:200]}).\n{cause}") from error
    finally:
        if replaced.exists() and not path.exists():
            replaced.replace(path)
        shutil.rmtree(scratch, ignore_errors=True)


def _lacked_room(error: Exception, folder: Path) -> bool:
    """HDF5, GDAL and NumPy report a failed write in words of their own, without its cause."""
    is_hdf = isinstance(error, RuntimeError) and str(error).startswith("NetCDF: HDF error")
    return is_hdf or getattr(error, "errno", 0) in _NO_ROOM or not has_room(folder, _NEARLY_FULL_BYTES)


def has_room(folder: Path, size: int) -> bool:
    """Some file systems that stand for a bucket report no size at all."""
    usage = shutil.disk_usage(folder)
    return usage.free >= size or not usage.total


def check_writable(path: str | os.PathLike[str]) -> None:
    """Before long work whose result is to go there."""
    # A Path has already made one slash of a URL's two.
    if re.match(r"\w{2,}:/", str(path)):
        raise UserError(f"{path} is a URL, but this is written to disk. Write it here, and then copy it.")
    folder = next(place for place in Path(path).absolute().parents if place.exists())
    if not folder.is_dir():
        raise UserError(f"Cannot write {path}: {folder} is a file, where a folder is needed.")
    if not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write {path}: the folder {folder} is read-only.")


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as draft:
        draft.write_text(text, encoding="utf-8")


def is_occupied(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Around the reading of a file that this library should have written."""
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is missing, damaged or not from graphcast-ocean ({type(error).__name__}).") from error


def cache_folder(purpose: str) -> Path:
    return Path(os.environ.get("GRAPHCAST_OCEAN_CACHE") or user_cache_path("graphcast-ocean")) / purpose


def check_format_version(found: object, supported: int, path: Path | str) -> None:
    if found != supported:
        raise UserError(
            f"{path} has format version {found}, but this release reads version {supported}.\nUpgrade graphcast-ocean."
        )
