"""`mesh`: from a recipe to mesh files and a picture."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from graphcast_ocean.data.conventions import is_marine, is_sea_ice
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_writable
from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.mesh.exporting import is_own_file, save_geopackage, save_msh
from graphcast_ocean.mesh.extras import optional
from graphcast_ocean.mesh.maps import top_of
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.mesh.recipe import MeshSettings
from graphcast_ocean.mesh.ugrid import save_mesh
from graphcast_ocean.settings import Settings, as_list, read_toml

PathLike = str | os.PathLike[str]
_WRITERS = {".nc": save_mesh, ".msh": save_msh, ".gpkg": save_geopackage}
_NEEDS = {".msh": "gmsh", ".gpkg": "pyogrio"}
_PICTURES = (".png", ".jpg", ".pdf", ".svg")


class _RecipeFile(Settings):
    mesh: MeshSettings


def make_mesh(
    recipe: PathLike | Mapping[str, Any] | MeshSettings,
    out: PathLike | list[PathLike] | None = None,
    plot: PathLike | None = None,
    data: Any = None,
    overrides: Iterable[str] = (),
) -> Mesh:
    """Makes a mesh, and writes it to each of `out` in the format of its suffix: .nc, .msh or .gpkg.

    `recipe` is a recipe's or an experiment's file, the keys of a `[mesh]` table, or a mesh file to convert. With
    `data`, which is anything that `open_dataset` takes, the mesh serves that data's wet points. `overrides` are as
    for `--set`.
    """
    outputs, picture = [Path(path) for path in as_list(out or [])], Path(plot) if plot else None
    settings, points = _read(recipe, list(overrides), data)
    _check_targets(outputs, picture, settings)
    mesh = settings.build(points)
    for path in outputs:
        _WRITERS[path.suffix](mesh, path)
    if picture:
        from graphcast_ocean.report.mesh_map import draw_mesh

        draw_mesh(mesh, picture, Path(recipe).stem if isinstance(recipe, str | os.PathLike) else "Mesh")
    return mesh


def _read(recipe: Any, overrides: list[str], data: Any) -> tuple[MeshSettings, Points | None]:
    from graphcast_ocean.training.experiment import Experiment, apply_override

    folder, tables = None, recipe
    if isinstance(recipe, MeshSettings):
        tables = recipe.model_dump(mode="json", exclude_unset=True)
    elif not isinstance(recipe, Mapping):
        is_mesh = Path(recipe).suffix.lower() in (".nc", ".msh")
        folder, tables = (None, {"file": recipe}) if is_mesh else (Path(recipe).parent, read_toml(Path(recipe)))
    is_experiment = "data" in tables
    tables = deepcopy(dict(tables) if is_experiment or "mesh" in tables else {"mesh": dict(tables)})
    for override in overrides:
        apply_override(tables, override if is_experiment or override.startswith("mesh") else f"mesh.{override}")
    if not is_experiment:
        return _RecipeFile.parse(tables, folder).mesh, None if data is None else _wet_points(data)
    experiment = Experiment.parse(tables, folder)
    if data is not None and not experiment.training.init:
        return experiment.mesh, _wet_points(data)
    from graphcast_ocean.training.origins import problem_of

    problem = problem_of(experiment)
    return problem.experiment.mesh, problem.record.domain.points if data is None else _wet_points(data)


def _wet_points(data: Any) -> Points:
    """Where a variable of the sea has a value in the first frame; if none is known as such, any variable with gaps."""
    from graphcast_ocean.data.opening import open_archive

    archive = open_archive(data)
    fields = [field for field in archive.fields.values() if not is_sea_ice(field.name, field.attrs)]
    marine = [field for field in fields if is_marine(field.name, field.attrs)]
    masks = [np.isfinite(top_of(field, archive.grid)) for field in marine or fields]
    wet = np.any([mask for mask in masks if not mask.all()] or masks, axis=0)
    if not wet.any():
        raise UserError(f"No variable has a value anywhere in the first frame of {archive.name}.")
    return Points(archive.grid, wet)


def _check_targets(outputs: list[Path], picture: Path | None, settings: MeshSettings) -> None:
    """Before the work, which may take minutes."""
    if picture and picture.suffix.lower() not in _PICTURES:
        raise UserError(f"--plot {picture} must end in one of {', '.join(_PICTURES)}.")
    for path in filter(None, [*outputs, picture]):
        check_writable(path)
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name a file.")
    for path in outputs:
        if path.suffix not in _WRITERS:
            raise UserError(f"--out {path} must end in one of {', '.join(_WRITERS)}.")
        if path.suffix in _NEEDS:
            optional(_NEEDS[path.suffix])
        if str(path.resolve()) == settings.file:
            raise UserError(f"{path} is the mesh to be read. Choose another --out.")
        if path.exists() and not is_own_file(path):
            raise UserError(f"{path} exists and is not a mesh that this command made. Choose another --out.")
        if path.name == "mesh.nc" and path.with_name("run.json").exists():
            raise UserError(f"{path} belongs to a run, whose weights depend on it. Choose another --out.")
