"""The run folder: everything that a forecast needs, in JSON, NumPy and NetCDF files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphcast_ocean.data.channels import Channels
from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_format_version, reading, write_text, written_whole
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.graph.edges import EdgeRules
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.ugrid import load_mesh, save_mesh
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.plugins import Code
from graphcast_ocean.settings import Settings

FORMAT_VERSION = 1
MANIFEST, WEIGHTS, MESH, WEIGHT_MAPS = "run.json", "weights.npz", "mesh.nc", "weight_maps.nc"
_DOMAIN, _STATISTICS = "domain.npz", "statistics.npz"


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    channels: Channels
    edges: EdgeRules
    network: NetworkSettings
    resolution: float | None = None
    """For a model with no grid of its own: the spacing in degrees that it needs, or zero for any."""
    credits: dict[str, str] = {}  # noqa: RUF012
    """The licence and description of the checkpoint that the run descends from."""
    training: dict[str, Any] = {}  # noqa: RUF012
    """How the run was made. Only the training package reads this."""


@dataclass(frozen=True, eq=False)
class Run:
    manifest: Manifest
    statistics: Statistics
    mesh: Mesh | None
    """None for a UNet."""
    domain: Domain | None
    """None for an imported checkpoint, which takes the grid of the data that it is given."""
    foreign: Code | None = None
    """What makes a user's own network. It is never saved, and never imported here."""
    trained_on: Points | None = None
    """For a Graph UNet that has been put on another grid. Its inner grid stays that of these points."""

    @property
    def channels(self) -> Channels:
        return self.manifest.channels

    @property
    def cycle(self) -> Cycle:
        """The terms that the forecaster needs at each time."""
        return self.statistics.cycle if self.statistics.seasonal else Cycle()

    def save(self, folder: Path) -> None:
        """The manifest goes last: a folder that has one is complete but for its weights."""
        self.statistics.save(folder / _STATISTICS)
        if self.mesh:
            save_mesh(self.mesh, folder / MESH)
        if self.domain:
            with written_whole(folder / _DOMAIN) as draft:
                self.domain.save(draft)
        write_text(folder / MANIFEST, self.manifest.model_dump_json(indent=1))

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not is_run(folder):
            raise UserError(f"{folder} is not a run folder: it has no {MANIFEST}.")
        with reading(folder / MANIFEST):
            described = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
            check_format_version(described["format_version"], FORMAT_VERSION, folder)
            manifest = Manifest.model_validate(described)
        with reading(folder / _STATISTICS):
            statistics = Statistics.load(folder / _STATISTICS)
        with reading(folder / _DOMAIN):
            domain = Domain.load(folder / _DOMAIN) if manifest.resolution is None else None
        return cls(manifest, statistics, load_mesh(folder / MESH) if manifest.network.has_mesh else None, domain)


def is_run(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def save_weights(folder: Path, weights: Mapping[str, Any]) -> None:
    with written_whole(folder / WEIGHTS) as draft:
        np.savez(draft, **weights)


def load_weights(folder: Path) -> dict[str, Any]:
    if not (folder / WEIGHTS).is_file():
        raise UserError(f"{folder} has no weights yet. Run its `train` command again to resume it.")
    with reading(folder / WEIGHTS), np.load(folder / WEIGHTS) as stored:
        return dict(stored)
