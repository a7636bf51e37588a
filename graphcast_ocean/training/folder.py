"""Where a job writes, and the lock that makes it the only one. Only the leader writes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_writable, is_occupied
from graphcast_ocean.model.buckets import Mirror, is_bucket
from graphcast_ocean.model.run import MANIFEST, is_run
from graphcast_ocean.parallel.cluster import is_leader, on_leader

# It marks the folder as ours even before the run is written.
_LOCK = ".graphcast-ocean.lock"


class RunFolder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._name = str(location)
        self._mirror = Mirror(self._name) if is_bucket(location) else None
        self.path = self._mirror.path if self._mirror else Path(location)

    def __str__(self) -> str:
        return self._name

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """Yields whether there is a run to resume."""
        with ExitStack() as stack:
            resuming = on_leader(lambda: self._claim(stack))
            if resuming:
                self.follow()
            yield resuming

    def publish(self) -> None:
        if self._mirror:
            self._mirror.upload()

    def follow(self) -> None:
        """Gives the other processes the run that the leader has published."""
        if self._mirror and not is_leader():
            self._mirror.download(checkpoints=False)
        if not is_run(self.path):
            raise UserError(
                f"This host does not see the run in {self}. Choose a shared file system or gs:// for --out."
            )

    def _claim(self, stack: ExitStack) -> bool:
        if self._mirror:
            names = self._mirror.names()
            self._refuse_foreign(bool(names) and MANIFEST not in names and _LOCK not in names)
            stack.enter_context(self._mirror.leased())
            self._mirror.download(checkpoints=True)
            (self.path / _LOCK).touch()
        else:
            check_writable(self.path / _LOCK)
            self._refuse_foreign(is_occupied(self.path) and not is_run(self.path) and not (self.path / _LOCK).exists())
            stack.enter_context(self._locked())
        return is_run(self.path)

    def _refuse_foreign(self, is_foreign: bool) -> None:
        if is_foreign:
            raise UserError(f"{self} exists and is not a run folder. Choose another --out.")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The lock dies with its holder."""
        folder, created = self.path, not self.path.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / _LOCK).acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another process is training {folder}.") from None
        try:
            with lock:
                yield
        finally:
            if {entry.name for entry in folder.iterdir()} <= {_LOCK}:
                (folder / _LOCK).unlink(missing_ok=True)
                with suppress(OSError):
                    if created:
                        folder.rmdir()
            elif not is_run(folder):
                (folder / _LOCK).touch()
