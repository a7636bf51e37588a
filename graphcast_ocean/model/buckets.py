"""Run folders on Google Cloud Storage: a local copy to work in, and a lease that keeps a second job out."""

import atexit
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from graphcast_ocean.errors import UserError

LEASE_SECONDS = 120.0
_LEASES = ".leases"
# A checkpoint counts only with this file, and a run only with its manifest. They are written last and deleted first.
_CHECKPOINT_MARK = "_CHECKPOINT_METADATA"
_MARKS = (_CHECKPOINT_MARK, "run.json")


def is_bucket(location: str | os.PathLike[str]) -> bool:
    if "://" in str(location) and not str(location).startswith("gs://"):
        raise UserError(f"A run folder is on disk or on gs://, not at {location}.")
    return str(location).startswith("gs://")


@cache
def _scratch() -> str:
    folder = tempfile.mkdtemp(prefix="graphcast-ocean-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def local_run(location: str | os.PathLike[str]) -> Path:
    """The folder itself, or a copy, without checkpoints, that lasts as long as this process."""
    if not is_bucket(location):
        return Path(location)
    mirror = Mirror(str(location))
    if not mirror.holds_run():
        raise UserError(f"{location} is not a run folder: it has no run.json.")
    mirror.download(checkpoints=False)
    return mirror.path


class Mirror:
    def __init__(self, url: str) -> None:
        from gcsfs.core import GCSFileSystem

        self.url, self._root = url.rstrip("/"), url.removeprefix("gs://").rstrip("/")
        self.path = Path(tempfile.mkdtemp(dir=_scratch()), self._root.rsplit("/")[-1])
        self.path.mkdir()
        self._copied: dict[str, tuple[int, int]] = {}
        self._confirm_lease: Callable[[], None] = lambda: None
        # Google's own clients also send no credentials to an emulator.
        token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else "google_default"
        with self._reaching():
            self._bucket: Any = GCSFileSystem(token=token, use_listings_cache=False, skip_instance_cache=True)

    def names(self) -> list[str]:
        with self._reaching():
            found = [name.removeprefix(f"{self._root}/") for name in self._bucket.find(f"{self._root}/")]
        return [name for name in found if name and not name.endswith("/") and not name.startswith(_LEASES)]

    def holds_run(self) -> bool:
        """Without listing it, which for a store can take minutes."""
        with self._reaching():
            return self._bucket.isfile(f"{self._root}/run.json")

    def download(self, checkpoints: bool) -> None:
        names = self.names()
        whole = tuple(name.removesuffix(_CHECKPOINT_MARK) for name in names if name.endswith(_CHECKPOINT_MARK))
        for name in names:
            if name.startswith(("checkpoints/", "tensorboard/", "profile/")) and not (
                checkpoints and name.startswith(whole)
            ):
                # What an interrupted upload left is taken as ours and gone, so the next upload deletes it.
                self._copied |= {name: (0, 0)} if name.startswith("checkpoints/") else {}
            elif ".." not in Path(name).parts and not Path(name).is_absolute():
                with self._reaching():
                    self._bucket.get_file(f"{self._root}/{name}", str(_with_parent(self.path / name)))
                self._copied[name] = _version(self.path / name)

    def upload(self) -> None:
        """Whatever has changed. Stopping at any point leaves a run that opens and resumes."""
        self._confirm_lease()
        present = {
            (Path(folder) / name).relative_to(self.path).as_posix()
            for folder, _, names in os.walk(self.path)
            for name in names
            if ".partial" not in folder
        }
        with self._reaching():
            for name in sorted(present, key=lambda name: (name.endswith(_MARKS), name)):
                if self._copied.get(name) != (version := _version(self.path / name)):
                    # Read in one piece, because logs grow while they are sent.
                    self._bucket.pipe_file(f"{self._root}/{name}", (self.path / name).read_bytes())
                    self._copied[name] = version
            for name in sorted(self._copied.keys() - present, key=lambda name: not name.endswith(_MARKS)):
                self._bucket.rm_file(f"{self._root}/{name}")
                del self._copied[name]

    @contextmanager
    def leased(self) -> Iterator[None]:
        """Each job writes a lease and then looks for others, so of two that start together at most one goes on."""
        own, released, renewed = f"{self._root}/{_LEASES}/{uuid.uuid4().hex}", threading.Event(), time.monotonic()

        def renew() -> None:
            nonlocal renewed
            while not released.wait(LEASE_SECONDS / 6):
                # After a long outage another job may have taken over. It has then deleted this lease.
                with suppress(Exception):
                    if self._bucket.exists(own):
                        sent = time.monotonic()
                        self._bucket.pipe_file(own, b"held")
                        renewed = sent

        def confirm() -> None:
            if time.monotonic() - renewed > LEASE_SECONDS:
                raise UserError(f"The lease on {self.url} has expired, so nothing more is written. Resume the run.")

        with self._reaching():
            self._bucket.pipe_file(own, b"held")
        renewing = threading.Thread(target=renew, daemon=True)
        renewing.start()
        try:
            self._outlast_others(own)
            self._confirm_lease = confirm
            yield
        finally:
            released.set()
            renewing.join()
            with suppress(Exception):
                self._bucket.rm_file(own)

    def _outlast_others(self, own: str) -> None:
        with self._reaching():
            # Ages are by the server's clock alone.
            written = {
                entry["name"]: entry["mtime"] for entry in self._bucket.ls(f"{self._root}/{_LEASES}", detail=True)
            }
            now = written.pop(own)
            for other, then in written.items():
                if (left := LEASE_SECONDS - (now - then).total_seconds()) > 0:
                    raise UserError(
                        f"Another process is training {self.url}. If it has died, try again in {left:.0f} s."
                    )
                self._bucket.rm_file(other)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # The client, its transport and its credentials each have errors of their own.
            raise UserError(f"Cannot use {self.url}: {str(error)[:300] or type(error).__name__}") from error


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
