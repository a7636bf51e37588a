"""Which coordinate is which. cf-xarray decides, once for each kind of file: it takes longer than opening one."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import cf_xarray  # noqa: F401  (registers the `cf` accessor)
import xarray as xr

Roles = Mapping[str, list[str]]
"""The coordinates that are "latitude", "longitude", "time", "vertical" or "Z"."""


@dataclass(frozen=True)
class _Kind:
    """Files are of one kind if their coordinates differ only in their values and in the origin of time."""

    description: tuple[Any, ...]
    example: list[xr.Dataset] = field(compare=False)


def with_roles(coordinates: xr.Dataset) -> tuple[xr.Dataset, Roles]:
    """A copy with the attributes that the coordinates' names suggest, and the role of each."""
    description = tuple(
        (name, variable.dims, variable.dtype, *(str(pair).partition(" since ")[:2] for pair in variable.attrs.items()))
        for name, variable in coordinates.variables.items()
    )
    guessed, roles = _guess(_Kind(description, [coordinates]))
    labelled = coordinates.copy()
    for name, variable in labelled.variables.items():
        variable.attrs = guessed[name] | variable.attrs
    return labelled, roles


@lru_cache(maxsize=64)
def _guess(kind: _Kind) -> tuple[dict[Hashable, dict[Any, Any]], Roles]:
    # Taken out of the key, or the cache would keep the file alive.
    labelled = kind.example.pop().cf.guess_coord_axis()
    attrs = {name: variable.attrs for name, variable in labelled.variables.items()}
    return attrs, labelled.cf.coordinates | labelled.cf.axes
