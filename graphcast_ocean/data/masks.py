"""Gives each field the mask that its source holds for it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Bool

from graphcast_ocean.data.conventions import is_marine, is_sea_ice, is_wave, standard_name
from graphcast_ocean.data.field import ONLY, Archive, Field, Maps
from graphcast_ocean.data.sources import Source
from graphcast_ocean.errors import UserError, nearest_names
from graphcast_ocean.geometry.grid import match_coordinates


def with_masks(archive: Archive, source: Source) -> Archive:
    if source.mask is False:
        return archive
    named = [*source.mask, *source.mask.values()] if isinstance(source.mask, dict) else [source.mask]
    for name in named:
        if name and name not in archive.fields:
            raise UserError(f'mask: {archive.name} has no "{name}". Nearest: {nearest_names(name, archive.fields)}.')
    fields = {name: replace(field, mask=_mask_for(field, archive, source)) for name, field in archive.fields.items()}
    return replace(archive, fields=fields)


def _mask_for(field: Field, archive: Archive, source: Source) -> Callable[[], np.ndarray] | None:
    fields = archive.fields
    if isinstance(source.mask, dict) and field.name in source.mask:
        return partial(_mask_values, fields[source.mask[field.name]], field, _is_set)
    if isinstance(source.mask, str):
        return None if field.name == source.mask else partial(_mask_values, fields[source.mask], field, _is_set)
    if not is_marine(field.name, field.attrs):
        return None
    # ARCO-OCEAN's masks, and that of Copernicus Marine's static files.
    known = ["waverys_mask"] if is_wave(field.name, field.attrs) else ["glorys_mask"]
    known += [name for name, other in fields.items() if standard_name(other.attrs) == "sea_binary_mask"]
    if found := [fields[name] for name in known if name in fields]:
        return partial(_mask_values, found[0], field, _is_set)
    if is_sea_ice(field.name, field.attrs):
        # Its own NaNs may be open water, so another variable has to say where the coast is.
        for other in fields.values():
            # Waves have no value under the ice.
            about = other.name, other.attrs
            if is_marine(*about) and not is_sea_ice(*about) and not is_wave(*about):
                return partial(_mask_values, other, field, np.isfinite)
    return None


def _is_set(values: Maps) -> Bool[np.ndarray, "time level lat lon"]:
    return np.nan_to_num(values) > 0.5


def _mask_values(mask: Field, field: Field, is_sea: Callable[[Maps], np.ndarray]) -> Bool[np.ndarray, "level lat lon"]:
    if mask.levels and field.levels:
        levels = mask.levels.find(field.levels.values)
        if (levels < 0).any():
            raise UserError(f'The mask "{mask.name}" lacks levels of "{field.name}": {field.levels[levels < 0]}.')
    else:
        levels = mask.levels.values.argmin(0, keepdims=True) if mask.levels else ONLY
    rows, columns = match_coordinates(field.lat, mask.lat), match_coordinates(field.lon, mask.lon)
    # A field may reach beyond its mask, outside the grid that they share.
    sea = is_sea(mask.read(ONLY, levels, rows.clip(0), columns.clip(0)))[0]
    return np.broadcast_to(sea, (field.level_count, len(rows), len(columns)))
