"""Tells a run from a forecast or a data set, without loading it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphcast_ocean.errors import UserError
from graphcast_ocean.model.buckets import Mirror
from graphcast_ocean.model.run import is_run


def names_a_run(subject: Any) -> bool:
    if not (isinstance(subject, str) and subject.startswith("gs://")):
        return (path := path_of(subject)) is not None and is_run(path)
    # A public store must open without the credentials that a run needs.
    if not any(suffix in subject.rstrip("/").rpartition("/")[2] for suffix in (".zarr", ".nc")):
        with suppress(UserError):
            return Mirror(subject).holds_run()
    return False


def path_of(subject: Any) -> Path | None:
    place = subject if isinstance(subject, str | os.PathLike) else None if hasattr(subject, "dims") else subject.folder
    return None if place is None else Path(os.path.abspath(place))  # noqa: PTH100  (a link keeps the name it is given)
