"""`inspect --experiment`: a first experiment file for a data set."""

import tomli_w

from graphcast_ocean.data import conventions
from graphcast_ocean.data.merging import shared_timeline
from graphcast_ocean.data.opening import open_archive
from graphcast_ocean.data.sources import DataSettings
from graphcast_ocean.data.split import SplitSettings, resolve_split
from graphcast_ocean.errors import UserError

_STATIC = {"deptho", "glorys_deptho", "geopotential_at_surface", "land_sea_mask", "lsm"}


def starting_experiment(data: DataSettings) -> str:
    """In an ocean data set, the sea's variables are predicted and the others force them."""
    archive = open_archive(data)
    usable = [f for f in archive.fields.values() if f.name in _STATIC or ("mask" not in f.name and f.dtype.kind != "b")]
    series = [field for field in usable if field.timeline and field.name not in _STATIC]
    timeline = shared_timeline(series)
    if timeline is None or len(timeline) < 3:
        raise UserError(f"Training needs at least 3 frames, but {archive.name} has {len(timeline or ())}.")
    marine = [f for f in series if conventions.is_marine(f.name, f.attrs) and not conventions.is_wave(f.name, f.attrs)]
    is_ocean = bool(marine) and not any(f.levels and f.levels.kind == "pressure" for f in series)
    state = (
        marine
        if is_ocean
        else [f for f in series if f not in marine and f.name not in ("sst", "sea_surface_temperature")] or series
    )
    task = {
        "state": [field.name for field in state],
        "forcing": [field.name for field in series if is_ocean and field not in state],
        "static": [field.name for field in usable if field not in series],
        "history": 2,
    }
    source = data.model_dump(mode="json", exclude_defaults=True)
    split = resolve_split(SplitSettings(), timeline, 2).model_dump(exclude_none=True)
    return tomli_w.dumps(
        {
            "data": source | {"path": source["path"][0] if len(data.path) == 1 else source["path"]},
            "task": task,
            "split": split,
        }
    )
