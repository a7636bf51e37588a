"""A model and a batch of random values, of any size, for the benchmarks that time a step."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from graphcast_ocean.data.channels import Channels, Variable, size_of
from graphcast_ocean.data.cycle import Cycle
from graphcast_ocean.data.domain import Domain
from graphcast_ocean.data.samples import Batch, Drivers, Window
from graphcast_ocean.data.statistics import Statistics
from graphcast_ocean.geometry.grid import Grid, Points
from graphcast_ocean.geometry.relief import ocean_depth
from graphcast_ocean.graph.edges import EdgeRules
from graphcast_ocean.mesh.icosahedral import icosahedral_mesh
from graphcast_ocean.mesh.mesh import Mesh
from graphcast_ocean.model.assembly import architecture_of, edges_of, forecaster_of, shared_out, workload_of
from graphcast_ocean.model.run import Manifest, Run
from graphcast_ocean.networks.settings import NetworkSettings
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.policy import ComputeSettings
from graphcast_ocean.training.objective import Objective, Portion
from graphcast_ocean.training.schedule import resolve_training
from graphcast_ocean.training.settings import TrainingSettings
from graphcast_ocean.training.sizing import Sizer
from graphcast_ocean.training.steps import Total, add_gradient

LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)
WEATHER = (
    *(Variable(name=f"air{n}", role="state", levels=LEVELS, level_kind="pressure") for n in range(6)),
    *(Variable(name=f"surface{n}", role="state") for n in range(5)),
    *(Variable(name=f"forcing{n}", role="forcing", with_history=True) for n in range(5)),
    *(Variable(name=f"static{n}", role="static") for n in range(2)),
)
"""The channels of GraphCast's 13-level task."""


class Example(NamedTuple):
    run: Run
    domain: Domain
    batch: Batch

    def sizer(self, settings: ComputeSettings) -> Sizer:
        """For one device, which is a CPU in halves wherever `train` would take it so."""
        work = workload_of(self.run, self.domain, len(self.batch.targets), 1)
        hardware = shared_out(one_device(), self.run, work, settings)
        training = resolve_training(TrainingSettings(batch=work.batch, steps=1), work, 1, hardware)
        return Sizer(self.run, self.domain, edges_of(self.run, self.domain), training, hardware)

    def gradient_step(self, settings: ComputeSettings) -> tuple[Any, ...]:
        """The function and its arguments, on their devices."""
        sizer, architecture, count = self.sizer(settings), architecture_of(self.run), len(self.batch.targets)
        policy, layout, *_ = next(sizer.arrangements(settings))
        forecaster = forecaster_of(self.run, self.domain, policy, layout, sizer.edges)
        objective = Objective.create(forecaster, self.run, self.domain, sizer.training).placed()
        shares, weights = np.full(count, 1 / count, np.float32), architecture.initial_weights(0)
        portion = Portion(self.batch, shares, np.zeros((count, 2), np.uint32), 0 * shares)
        split = weights, Total(np.float32(0), jax.tree.map(np.zeros_like, weights))
        weights, total = layout.place(split, layout.weight_specs(split))
        return partial(add_gradient, architecture), weights, objective, layout.place(portion, portion.specs()), total


def one_device() -> Hardware:
    return replace(here := Hardware.here(), devices=here.devices[:1])


def points_at(resolution: float, ocean: bool) -> Points:
    grid = Grid.regular(resolution)
    return Points(grid, ocean_depth(grid) > 0) if ocean else Points.everywhere(grid)


def example(channels: Channels, points: Points, mesh: Mesh, network: NetworkSettings, samples: int = 1) -> Example:
    state, forcing, static = (size_of(channels.of(role)) for role in ("state", "forcing", "static"))
    ones, column = np.ones(size_of(channels.variables), np.float32), np.ones((state, 1), np.float32)
    statistics = Statistics(
        0 * ones, ones, ones, ones, column[:, 0], column, column, column > 0, column, Cycle(), False, 0
    )

    def noise(*shape: int) -> np.ndarray:
        return np.random.default_rng(shape).standard_normal((samples, *shape), np.float32)

    n, history = len(points), channels.history
    domain = Domain(points, np.ones((len(ones), n), bool), noise(static, n)[0], np.zeros(0, int))
    window = Window(noise(history, state, n), noise(history, forcing, n), noise(history, 1))
    batch = Batch(window, Drivers(noise(1, forcing, n), noise(1, 1), None), noise(1, state, n)[..., ::-1])
    manifest = Manifest(channels=channels, edges=EdgeRules(), network=network)
    return Example(Run(manifest, statistics, mesh, domain), domain, batch)


def weather_example(size: dict[str, Any]) -> Example:
    """With `ocean`, the same task on the wet points alone."""
    points = points_at(size["resolution"], size.get("ocean", False))
    mesh = icosahedral_mesh(size["refinement"], *[points] * size.get("ocean", False))
    channels = Channels(variables=WEATHER, history=2, step="6h", inputs="frames")
    network = NetworkSettings(kind=size.get("kind", "graphcast"), width=size["width"], layers=size["layers"])
    return example(channels, points, mesh, network, size["batch"])
