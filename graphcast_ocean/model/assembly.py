"""Puts the parts of a run together into something that can take a step."""

import numpy as np

from graphcast_ocean.data.channels import size_of, with_spans
from graphcast_ocean.data.domain import Domain, read_static
from graphcast_ocean.data.field import Archive
from graphcast_ocean.data.opening import Data, open_archive
from graphcast_ocean.data.timeline import Step
from graphcast_ocean.errors import UserError
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.graph.edges import EdgeLists, connect
from graphcast_ocean.graph.graph import build_graph
from graphcast_ocean.model.forecaster import Forecaster, input_size
from graphcast_ocean.model.run import Run
from graphcast_ocean.networks.architecture import Architecture
from graphcast_ocean.networks.interface import Geometry
from graphcast_ocean.parallel.policy import Policy, Workload


def architecture_of(run: Run) -> Architecture:
    inputs, outputs = input_size(run.channels, run.statistics.seasonal), size_of(run.channels.predicted)
    return Architecture(inputs, outputs, run.manifest.width, run.manifest.layers)


def workload_of(run: Run, domain: Domain, batch: int, rollout: int) -> Workload:
    return Workload(len(domain.points), len(run.mesh.edges), run.manifest.width, run.manifest.layers, batch, rollout)


def forecaster_of(run: Run, domain: Domain, policy: Policy, edges: EdgeLists | None = None) -> Forecaster:
    """`policy` must be resolved."""
    edges = edges or connect(run.mesh, domain.points, run.manifest.edges)
    graph = build_graph(run.mesh, domain.points, edges, policy.chunk_edges or 0)
    return Forecaster.create(run.channels, domain, run.statistics, Geometry(graph, policy))


def open_for(run: Run, data: Data) -> Archive:
    """Sources that ask for it are brought to the run's grid and step."""
    resolution = run.manifest.resolution
    grid = run.domain.points.grid if run.domain else Grid.regular(resolution) if resolution else None
    return open_archive(data, grid, Step.parse(run.channels.step))


def domain_for(run: Run, archive: Archive) -> Domain:
    """The run's own, or for an imported checkpoint the whole of the data's grid."""
    if run.domain:
        return run.domain
    grid, resolution = archive.grid, run.manifest.resolution
    if not grid.is_global or (resolution and abs(grid.spacing / resolution - 1) > 0.05):
        raise UserError(
            f"The checkpoint needs a global grid{f' of {resolution:g}°' if resolution else ''}, but {archive.name} has "
            f"{grid}.\nGive global data, and set `regrid` for the source if its spacing is another."
        )
    points = Points.everywhere(grid)
    static = read_static(archive, run.channels, points)
    for variable, span in with_spans(run.channels.of("static")):
        if not np.isfinite(static[span]).all():
            raise UserError(f'"{variable.name}" in {archive.name} has missing values; the checkpoint needs all.')
    return Domain(points, np.ones((size_of(run.channels.variables), len(points)), bool), static, np.zeros(0, int))
