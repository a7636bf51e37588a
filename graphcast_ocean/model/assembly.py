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
from graphcast_ocean.graph.nearest import inner_points, nearest_edges
from graphcast_ocean.model.forecaster import Forecaster, input_labels
from graphcast_ocean.model.rollout import Engine
from graphcast_ocean.model.run import Run
from graphcast_ocean.networks.architecture import Architecture, Weights
from graphcast_ocean.networks.interface import Geometry
from graphcast_ocean.networks.raster import Raster
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.layout import WHOLE, Layout, partition_counts
from graphcast_ocean.parallel.policy import ComputeSettings, Policy, Workload

# A device forecasts starts together up to this many values in the network's widest array.
_BATCH_VALUES, _LARGEST_BATCH = 1 << 22, 16
# For estimates about a user's network that names no width.
_NOMINAL_WIDTH = 64


def architecture_of(run: Run) -> Architecture:
    inputs, outputs = len(input_labels(run.channels, run.statistics.seasonal)), size_of(run.channels.predicted)
    return Architecture.of(run.manifest.network, inputs, outputs, run.foreign)


def workload_of(run: Run, domain: Domain, batch: int, rollout: int) -> Workload:
    network = run.manifest.network
    edges = len(run.mesh.edges) if run.mesh and network.is_partitionable else 0
    # Each level of a UNet costs about the same: a quarter of the cells at twice the width.
    convolutions = 2 + 6 * network.blocks if network.blocks else 0
    sizes = len(domain.points), edges, network.width or _NOMINAL_WIDTH, network.layers or 0
    return Workload(*sizes, batch, rollout, network.kind == "lean", convolutions)


def edges_of(run: Run, domain: Domain) -> EdgeLists | None:
    return connect(run.mesh, domain.points, run.manifest.edges) if run.mesh else None


def forecaster_of(
    run: Run, domain: Domain, policy: Policy, layout: Layout, edges: EdgeLists | None = None
) -> Forecaster:
    geometry = geometry_of(run, domain, policy, layout.partitions, edges or edges_of(run, domain))
    return Forecaster.create(run.channels, domain, run.statistics, geometry, layout)


def geometry_of(run: Run, domain: Domain, policy: Policy, partitions: int, edges: EdgeLists | None) -> Geometry:
    network, points = run.manifest.network, domain.points
    if spacing := network.resolution:
        inner = inner_points(run.trained_on or points, spacing)
        crossings = nearest_edges(points, inner, spacing), nearest_edges(inner, points, spacing)
        return Geometry(None, policy, Raster.of(inner), crossings)
    graph = build_graph(run.mesh, points, edges, policy.chunk_edges, partitions) if run.mesh and edges else None
    return Geometry(graph, policy, None if network.is_partitionable else Raster.of(points))


def partitions_for(run: Run, devices: int, wanted: int | None, needs_whole_fields: str | None = None) -> list[int]:
    """`needs_whole_fields` names a setting besides the network under which a sample cannot be split."""
    network = run.manifest.network
    cause = needs_whole_fields if network.is_partitionable else f'network.kind = "{network.kind}"'
    if cause and (wanted or 1) > 1:
        raise UserError(f"{cause} needs each field whole, so it does not combine with {wanted} partitions.")
    return partition_counts(devices, 1 if cause else wanted)


def shared_out(
    hardware: Hardware, run: Run, work: Workload, settings: ComputeSettings, needs_whole_fields: bool = False
) -> Hardware:
    """A CPU in halves, if `work` can keep both busy and the user has not sized a device."""
    splits_a_sample = run.manifest.network.is_partitionable and not needs_whole_fields and settings.partitions != 1
    divides = work.batch % 2 == 0 or splits_a_sample
    return hardware.halved_for(work.forward_flops, work.rollout) if divides and not settings.memory_gib else hardware


def arrange_forecast(
    run: Run, domain: Domain, starts: int, steps: int, settings: ComputeSettings, hardware: Hardware
) -> tuple[Policy, Layout, int]:
    """With the starts to take at a time. Devices take starts of their own, or share one if there are too few."""
    hardware = shared_out(hardware, run, workload_of(run, domain, min(starts, 2), 1), settings)
    devices, whole = len(hardware.devices), workload_of(run, domain, 1, steps)
    counts = partitions_for(run, devices, settings.partitions)
    # Without a backward pass a device holds about as much as it does when training offloads.
    lean = Policy.choose("offload", settings, whole, hardware)
    roomy = [n for n in counts if 2 * lean.activation_bytes(whole.on_one_device(1, n)) <= hardware.memory]
    partitions = next((n for n in roomy if devices // n <= starts), counts[-1])
    layout = Layout.on(hardware, partitions)
    widest = whole.points // partitions * max(whole.width, architecture_of(run).inputs)
    own = max(1, min(-(-starts // layout.rows), _LARGEST_BATCH, _BATCH_VALUES // max(1, widest)))
    calls = steps * -(-starts // (own * layout.rows))
    work = whole.on_one_device(own, partitions)._replace(rollout=calls)
    return Policy.choose("recompute", settings, work, hardware), layout, own * layout.rows


def engine_of(run: Run, weights: Weights, domain: Domain, policy: Policy, layout: Layout, batch: int) -> Engine:
    forecaster, noise = forecaster_of(run, domain, policy, layout).placed(), run.manifest.network.noise or 0
    return Engine(architecture_of(run), layout.place(weights, WHOLE), forecaster, len(domain.points), batch, noise)


def open_for(run: Run, data: Data) -> Archive:
    """Sources that ask for it are brought to the run's grid and step."""
    resolution = run.manifest.resolution
    grid = run.domain.points.grid if run.domain else Grid.regular(resolution) if resolution else None
    return open_archive(data, grid, Step.parse(run.channels.step))


def suits_checkpoint(imported: Run, grid: Grid) -> bool:
    resolution = imported.manifest.resolution
    return grid.is_global and not (resolution and abs(grid.spacing / resolution - 1) > 0.05)


def domain_for(run: Run, archive: Archive) -> Domain:
    """The run's own, or for an imported checkpoint the whole of the data's grid."""
    if run.domain:
        return run.domain
    grid, resolution = archive.grid, run.manifest.resolution
    if not suits_checkpoint(run, grid):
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
