"""Turns one of DeepMind's GraphCast checkpoints into a run."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from graphcast_ocean.data.channels import ROLES, Channels, Role, Variable, size_of
from graphcast_ocean.data.conventions import graphcast_weight
from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.errors import UserError
from graphcast_ocean.files import check_writable, is_occupied, written_whole
from graphcast_ocean.graph.edges import EdgeRules
from graphcast_ocean.mesh.icosahedral import icosahedral_mesh
from graphcast_ocean.model.assembly import architecture_of
from graphcast_ocean.model.model import Model, load
from graphcast_ocean.model.run import Manifest, Run, save_weights
from graphcast_ocean.networks.settings import NetworkSettings

Arrays = Mapping[str, np.ndarray]

# A checkpoint records no units. These are ERA5's.
_UNITS = {
    "K": ("temperature", "2m_temperature"),
    "m s-1": (
        "u_component_of_wind",
        "v_component_of_wind",
        "10m_u_component_of_wind",
        "10m_v_component_of_wind",
    ),
    "m2 s-2": ("geopotential", "geopotential_at_surface"),
    "Pa": ("mean_sea_level_pressure",),
    "Pa s-1": ("vertical_velocity",),
    "kg kg-1": ("specific_humidity",),
    "m": ("total_precipitation_6hr",),
}
_STANDARD_NAMES = {
    "temperature": "air_temperature",
    "geopotential": "geopotential",
    "u_component_of_wind": "eastward_wind",
    "v_component_of_wind": "northward_wind",
    "vertical_velocity": "lagrangian_tendency_of_air_pressure",
    "specific_humidity": "specific_humidity",
    "mean_sea_level_pressure": "air_pressure_at_mean_sea_level",
}
# Our block, and their stage and name for it. The decoder's mesh-node block never affects their output.
_BLOCKS = {
    "embed_points": ("grid2mesh", "encoder_nodes_grid_nodes"),
    "embed_nodes": ("grid2mesh", "encoder_nodes_mesh_nodes"),
    "encoder.embed": ("grid2mesh", "encoder_edges_grid2mesh"),
    "encoder.message": ("grid2mesh", "processor_edges_0_grid2mesh"),
    "encoder.update": ("grid2mesh", "processor_nodes_0_mesh_nodes"),
    "update_points": ("grid2mesh", "processor_nodes_0_grid_nodes"),
    "embed_edges": ("mesh", "encoder_edges_mesh"),
    "layers.message": ("mesh", "processor_edges_{}_mesh"),
    "layers.update": ("mesh", "processor_nodes_{}_mesh_nodes"),
    "decoder.embed": ("mesh2grid", "encoder_edges_mesh2grid"),
    "decoder.message": ("mesh2grid", "processor_edges_0_mesh2grid"),
    "decoder.update": ("mesh2grid", "processor_nodes_0_grid_nodes"),
    "output": ("mesh2grid", "decoder_nodes_grid_nodes"),
}
_PARAMETERS = {
    "first": "mlp/~/linear_0:w",
    "first_bias": "mlp/~/linear_0:b",
    "second": "mlp/~/linear_1:w",
    "second_bias": "mlp/~/linear_1:b",
    "scale": "layer_norm:scale",
    "offset": "layer_norm:offset",
}
_NODE_FEATURES = 3


def import_deepmind(
    params: str | os.PathLike[str], stats: str | os.PathLike[str], out: str | os.PathLike[str]
) -> Model:
    """Turns one of DeepMind's checkpoints into the run `out`.

    `stats` is the folder that holds mean_by_level.nc, stddev_by_level.nc and diffs_stddev_by_level.nc.
    """
    folder = Path(out)
    check_writable(folder)
    if is_occupied(folder):
        raise UserError(f"{folder} exists already. Choose another folder.")
    tables = {name: _read_table(Path(stats), name) for name in ("mean", "stddev", "diffs_stddev")}
    try:
        with np.load(params) as stored:
            checkpoint = dict(stored)
        run = _run_of(checkpoint, tables)
        weights = convert_weights(checkpoint, run)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{params} is not a readable GraphCast checkpoint ({type(error).__name__}: {error}).") from None
    with written_whole(folder) as draft:
        draft.mkdir()
        save_weights(draft, weights)
        run.save(draft)
    return load(folder)


def _read_table(folder: Path, name: str) -> xr.Dataset:
    # A browser saves them as stats_mean_by_level.nc and so on.
    found = [p for p in sorted(folder.glob(f"*{name}_by_level.nc")) if ("diffs_" in p.name) == ("diffs_" in name)]
    if not found:
        raise UserError(f"{folder} has no {name}_by_level.nc.")
    return xr.load_dataset(found[0], engine="netcdf4")


def _listed(checkpoint: Arrays, key: str) -> list[Any]:
    prefix = f"task_config:{key}:"
    return [
        checkpoint[f"{prefix}{index}"].item() for index in range(sum(name.startswith(prefix) for name in checkpoint))
    ]


def _run_of(checkpoint: Arrays, tables: dict[str, xr.Dataset]) -> Run:
    config = {key.split(":")[1]: value.item() for key, value in checkpoint.items() if key.startswith("model_config:")}
    if config["hidden_layers"] != 1:
        raise UserError(
            f"The checkpoint has {config['hidden_layers']} hidden layers in each block; only 1 is supported."
        )
    channels = _channels(checkpoint, tables["mean"])
    manifest = Manifest(
        channels=channels,
        edges=EdgeRules(
            encoder_radius=config["radius_query_fraction_edge_length"],
            decoder_scale=config.get("mesh2grid_edge_normalization_factor"),
            deepmind_ties=True,
        ),
        network=NetworkSettings(kind="graphcast", width=config["latent_size"], layers=config["gnn_msg_steps"], noise=0),
        resolution=config["resolution"],
        credits={key: str(checkpoint[key]) for key in ("description", "license")},
    )
    return Run(manifest, _statistics(channels, tables), icosahedral_mesh(config["mesh_size"]), None)


def _channels(checkpoint: Arrays, means: xr.Dataset) -> Channels:
    inputs, targets, forcings = (
        set(_listed(checkpoint, f"{kind}_variables")) for kind in ("input", "target", "forcing")
    )
    names: dict[Role, set[str]] = {
        "state": targets & inputs,
        "output": targets - inputs,
        "forcing": forcings,
        "static": inputs - targets - forcings,
    }
    variables = []
    for role, name in [(kind, name) for kind in ROLES for name in sorted(names[kind])]:
        layered = name in means and "level" in means[name].dims
        attrs = next(({"units": units} for units, group in _UNITS.items() if name in group), {})
        variables.append(
            Variable(
                name=name,
                role=role,
                attrs=attrs | ({"standard_name": _STANDARD_NAMES[name]} if name in _STANDARD_NAMES else {}),
                levels=tuple(_listed(checkpoint, "pressure_levels")) if layered else (),
                level_kind="pressure" if layered else "other",
                with_history=role == "forcing" and name in inputs,
                weight=graphcast_weight(name),
            )
        )
    history = pd.Timedelta(str(checkpoint["task_config:input_duration"])) // pd.Timedelta("6h")
    return Channels(variables=tuple(variables), history=history, step="6h", inputs="frames")


def _statistics(channels: Channels, tables: dict[str, xr.Dataset]) -> Statistics:
    def column(table: str, *roles: Role) -> np.ndarray:
        values = [np.zeros(0)]
        for variable in channels.of(*roles):
            try:
                array = tables[table][variable.name]
                values.append(np.atleast_1d(array.sel(level=list(variable.levels)) if variable.levels else array))
            except KeyError:
                at = f" at {variable.vertical}" if variable.levels else ""
                raise UserError(f'{table}_by_level.nc lacks "{variable.name}"{at}.') from None
        return np.concatenate(values).astype(np.float32)

    mean, spread, predicted = column("mean", *ROLES), column("stddev", *ROLES), size_of(channels.predicted)
    scale = np.concatenate([column("diffs_stddev", "state"), column("stddev", "output")])
    typical = np.hypot(mean, spread)
    return Statistics(
        mean=mean,
        spread=spread,
        quietest=np.maximum(np.abs(mean) - spread, typical / 5),
        loudest=typical,
        error_scale=scale,
        local_spread=spread[:predicted, None],
        local_scale=scale[:, None],
        varies=np.ones((predicted, 1), bool),
        climatology=mean[:predicted, None, None],
        cycle=Cycle(),
        seasonal=False,
        years=0.0,
    )


def convert_weights(parameters: Arrays, run: Run) -> dict[str, np.ndarray]:
    """Only selects and reorders, so it converts gradients too."""
    weights = {}
    for name, shape in architecture_of(run).shapes().items():
        block = next(block for block in _BLOCKS if name.startswith(f"{block}."))
        (stage, theirs), (parameter, *argument) = _BLOCKS[block], name.removeprefix(f"{block}.").split(".")
        key = f"params:{stage}_gnn/~_networks_builder/{theirs}_{_PARAMETERS[parameter]}"
        value = np.stack([parameters[key.format(k)] for k in range(shape[0])]) if "{}" in key else parameters[key]
        if name == "embed_points.first.0" and value.shape == shape:
            value = value[_input_rows(run.channels)]
        elif name == "embed_nodes.first.0":
            # Their other rows only ever meet zeros.
            value = value[-_NODE_FEATURES:]
        elif argument and block != "embed_points":
            value = np.split(value, value.shape[-2] // shape[-2], axis=-2)[int(argument[0])]
        elif block == "output" and parameter.startswith("second") and value.shape == shape:
            value = value[..., _output_columns(run.channels)]
        if value.shape != shape:
            raise UserError(f"The checkpoint's {key} has the shape {value.shape}, but its task implies {shape}.")
        weights[name] = value.astype(np.float32)
    return weights


def _labels(variables: Any, times: Any) -> list[tuple[str, Any, int]]:
    return [(v.name, time, level) for time in times for v in variables for level in range(v.size)]


def _input_rows(channels: Channels) -> list[int]:
    """Theirs run by name, then time, then level, with the target time's forcing last; ours by role and time."""
    past, history = [v for v in channels.variables if v.with_history], range(channels.history)
    target_time = _labels(channels.of("forcing"), [channels.history])
    read = [*_labels(channels.of("state"), history), *_labels(past, history)]
    static = _labels(channels.of("static"), [0])
    theirs = sorted(read + static) + sorted(target_time)
    return [
        *map(theirs.index, read + target_time + static),
        *range(len(theirs), len(theirs) + _NODE_FEATURES),
    ]


def _output_columns(channels: Channels) -> list[int]:
    ours = _labels(channels.predicted, [0])
    return [*map(sorted(ours).index, ours)]
