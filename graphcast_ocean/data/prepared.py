"""The format of a prepared store: sharded Zarr arrays of [time, level, wet point], stored without loss."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from jaxtyping import Float
from zarr.codecs import BloscCodec

from graphcast_ocean.data.field import Archive, Field, Index, Maps, Packed, as_slice, naming_failures
from graphcast_ocean.data.timeline import Timeline
from graphcast_ocean.data.vertical import Levels
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_format_version, reading, write_text, written_whole
from graphcast_ocean.geometry.grid import Grid, Points

FORMAT_VERSION = 1
STATISTICS = "statistics"
_DESCRIPTION, _FINISHED = "prepared.json", "finished"
_CHUNK_BYTES, _SHARD_BYTES = 256 << 10, 128 << 20


def is_prepared(location: str | Path) -> bool:
    return Path(location, _DESCRIPTION).is_file()


def description_of(path: Path) -> dict[str, Any]:
    with reading(path / _DESCRIPTION):
        description = json.loads((path / _DESCRIPTION).read_text(encoding="utf-8"))
        check_format_version(description["format_version"], FORMAT_VERSION, path)
    return description


def create_store(
    path: Path, fields: Mapping[str, Field], points: Points, timeline: Timeline, about: dict[str, Any]
) -> None:
    """Lays out an empty store. The fields give names, attributes and levels; static ones have no timeline."""
    with written_whole(path) as draft:
        group = zarr.open_group(draft, mode="w")
        axes = {
            "lat": points.grid.lat,
            "lon": points.grid.lon,
            "wet": points.wet,
            "seconds": timeline.seconds,
        }
        for name, values in axes.items():
            group.create_array(f"axes/{name}", data=values)
        for number, field in enumerate(fields.values()):
            frames, frame = len(timeline) if field.timeline else 1, (field.level_count, len(points))
            chunk = min(frames, max(1, _CHUNK_BYTES // (4 * frame[0] * frame[1])))
            shard = chunk * min(-(-frames // chunk), max(1, _SHARD_BYTES // (4 * chunk * frame[0] * frame[1])))
            group.create_array(
                f"fields/{number}",
                shape=(frames, *frame),
                chunks=(chunk, *frame),
                shards=(shard, *frame),
                dtype="float32",
                fill_value=np.nan,
                compressors=BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"),
                dimension_names=("time", "level", "point"),
            )
        described = {name: _describe(field) for name, field in fields.items()}
        description = {
            "format_version": FORMAT_VERSION,
            "calendar": timeline.calendar,
            "fields": described,
            **about,
        }
        write_text(
            draft / _DESCRIPTION,
            json.dumps(description, indent=1, default=lambda value: np.asarray(value).tolist()),
        )


def _describe(field: Field) -> dict[str, Any]:
    return {
        "attrs": field.attrs,
        "static": field.timeline is None,
        "levels": field.levels and vars(field.levels),
    }


def field_array(path: Path, number: int) -> zarr.Array:
    # An empty shard is written too, since its presence is what says that it is done.
    array = zarr.open_array(path / "fields" / str(number), mode="r+")
    return array.with_config({"write_empty_chunks": True})


def has_shard(path: Path, number: int, shard: int) -> bool:
    """Zarr writes each shard under another name and then renames it, so one that is there is whole."""
    return (path / "fields" / str(number) / "c" / str(shard) / "0" / "0").is_file()


def mark_finished(path: Path) -> None:
    write_text(path / _FINISHED, "")


def open_prepared(path: Path) -> Archive:
    description = description_of(path)
    if not (path / _FINISHED).is_file():
        raise UserError(f"The prepared store {path} is unfinished. Run the same `prepare` command again to finish it.")
    with reading(path):
        return _archive(path, description)


def _archive(path: Path, description: dict[str, Any]) -> Archive:
    lat, lon, wet, seconds = (
        np.asarray(zarr.open_array(path / "axes" / name, mode="r")) for name in ("lat", "lon", "wet", "seconds")
    )
    points, timeline = Points(Grid(lat, lon), wet), Timeline(seconds, description["calendar"])
    fields = {
        name: _open_field(path, number, name, about, points, None if about["static"] else timeline)
        for number, (name, about) in enumerate(description["fields"].items())
    }
    own = np.array(description["lat"]), np.array(description["lon"])
    about = {key: description[key] for key in ("axes", "attrs", "made_from", "conversions")}
    identity = partial(str, description["identity"])
    return Archive(path.name, *own, fields, **about, identity=identity, statistics_folder=path / STATISTICS)


def _open_field(
    path: Path, number: int, name: str, about: dict[str, Any], points: Points, timeline: Timeline | None
) -> Field:
    # Here, because importing it takes as long as opening any other data.
    import tensorstore

    # Unlike zarr-python, TensorStore decodes on every core and straight into the batch.
    location = {"driver": "file", "path": str(path.resolve() / "fields" / str(number))}
    array: Any = tensorstore.open({"driver": "zarr3", "kvstore": location}, read=True).result()
    # An absent shard would read as NaN, which in sea ice means open water.
    frames_per_shard = array.chunk_layout.write_chunk.shape[0]
    if not all(has_shard(path, number, shard) for shard in range(-(-array.shape[0] // frames_per_shard))):
        raise UserError(f'The prepared store {path} lacks a part of "{name}". Copy it again, or run `prepare` again.')
    read_into = naming_failures(partial(_read_into, array), timeline, f'"{name}" in {path}')

    def read(frames: Index, levels: Index, rows: Index, columns: Index) -> Maps:
        values = np.empty((len(frames), len(levels), len(points)), np.float32)
        read_into(frames, levels, values)
        return points.unpack(values)[:, :, as_slice(rows)][..., as_slice(columns)]

    stored = about["levels"]
    levels = stored and Levels(stored["kind"], np.array(stored["values"]), np.array(stored["labels"]), stored["attrs"])
    axes = points.grid.lat, points.grid.lon
    return Field(
        name,
        path.name,
        about["attrs"],
        np.dtype(np.float32),
        timeline,
        levels,
        *axes,
        read,
        packed=Packed(points.cells, read_into),
    )


def _read_into(array: Any, frames: Index, levels: Index, out: Float[np.ndarray, "time level point"]) -> None:
    import tensorstore

    destination = tensorstore.array(out[: len(frames)], copy=False, write=True)
    destination.write(array.oindex[as_slice(frames), as_slice(levels)].translate_to[0]).result()
