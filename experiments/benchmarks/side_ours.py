"""Our side of `model.py`: the product's own steps, on the channels of GraphCast's 13-level task."""

from functools import partial
from typing import Any

import jax
import numpy as np
from timing import Job, compiled_job, seconds, serve

from graphcast_ocean.data.channels import Channels, Variable, size_of
from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.samples import Batch, Drivers, Window
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.graph.edges import EdgeRules, connect
from graphcast_ocean.graph.graph import build_graph
from graphcast_ocean.mesh.icosahedral import icosahedral_mesh
from graphcast_ocean.model import rollout
from graphcast_ocean.model.assembly import architecture_of, forecaster_of, workload_of
from graphcast_ocean.model.run import Manifest, Run
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.layout import Layout
from graphcast_ocean.parallel.policy import ComputeSettings, Policy, Workload
from graphcast_ocean.training.objective import Objective, Portion
from graphcast_ocean.training.settings import TrainingSettings
from graphcast_ocean.training.steps import Total, add_gradient

LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)


def example(size: dict[str, Any]) -> tuple[Run, Domain, Batch]:
    variables = (
        *(Variable(name=f"air{n}", role="state", levels=LEVELS, level_kind="pressure") for n in range(6)),
        *(Variable(name=f"surface{n}", role="state") for n in range(5)),
        *(Variable(name=f"forcing{n}", role="forcing", with_history=True) for n in range(5)),
        *(Variable(name=f"static{n}", role="static") for n in range(2)),
    )
    channels = Channels(variables=variables, history=2, step="6h", inputs="frames")
    points, state = Points.everywhere(Grid.regular(size["resolution"])), size_of(channels.predicted)
    ones, column = np.ones(size_of(variables), np.float32), np.ones((state, 1), np.float32)
    statistics = Statistics(
        0 * ones, ones, ones, ones, column[:, 0], column, column, column > 0, column, Cycle(), False, 0
    )

    def noise(*shape: int) -> np.ndarray:
        return np.random.default_rng(shape).standard_normal((size["batch"], *shape), np.float32)

    n = len(points)
    domain = Domain(points, np.ones((len(ones), n), bool), noise(2, n)[0], np.zeros(0, int))
    network = NetworkSettings(kind=size["kind"], width=size["width"], layers=size["layers"])
    manifest = Manifest(channels=channels, edges=EdgeRules(), network=network)
    batch = Batch(
        Window(noise(2, state, n), noise(2, 5, n), noise(2, 1)),
        Drivers(noise(1, 5, n), noise(1, 1), None),
        noise(1, state, n),
    )
    return Run(manifest, statistics, icosahedral_mesh(size["refinement"]), domain), domain, batch


def whole_graph(size: dict[str, Any]) -> None:
    mesh = icosahedral_mesh(size["graph_refinement"])
    points = Points.everywhere(Grid.regular(size["graph_resolution"]))
    edges = connect(mesh, points, EdgeRules())
    work = Workload(len(points), len(edges.processor.senders), size["width"], size["layers"], 1, 1)
    build_graph(mesh, points, edges, Policy.choose("recompute", ComputeSettings(), work, Hardware.here()).chunk_edges)


def make_job(name: str, size: dict[str, Any]) -> Job:
    if name == "graph":
        return lambda: {"seconds": seconds(partial(whole_graph, size))}
    run, domain, batch = example(size)
    architecture, hardware = architecture_of(run), Hardware.here()
    settings = ComputeSettings(**{"precision": size["precision"], "policy": "recompute"} | size["compute"])
    work = workload_of(run, domain, size["batch"], rollout=10 if name == "forecast" else 1)
    policy = Policy.choose(settings.policy, settings, work, hardware)
    forecaster = forecaster_of(run, domain, policy, Layout.of(hardware.devices[:1]))
    weights, drivers = architecture.initial_weights(0), jax.tree.map(lambda array: array[:, 0], batch.drivers)
    if name == "training":
        objective = Objective.create(forecaster, run, domain, TrainingSettings())
        shares = np.full(size["batch"], 1 / size["batch"], np.float32)
        portion = Portion(batch, shares, np.zeros((size["batch"], 2), np.uint32), 0 * shares)
        total = Total(np.float32(0), jax.tree.map(np.zeros_like, weights))
        return compiled_job(partial(add_gradient, architecture), weights, objective, portion, total)
    prepare, advance = partial(rollout.prepare, architecture), partial(rollout.advance, architecture)
    if name == "forecast":
        return compiled_job(advance, weights, forecaster, prepare(weights, forecaster), batch.window, drivers)
    return compiled_job(
        lambda w, f, *frames: advance(w, f, prepare(w, f), *frames),
        weights,
        forecaster,
        batch.window,
        drivers,
    )


if __name__ == "__main__":
    serve(make_job)
