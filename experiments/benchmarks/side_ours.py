"""Our side of `model.py`: the product's own steps."""

from functools import partial
from typing import Any

import jax
from made_up import one_device, points_at, weather_example
from timing import Job, compiled_job, seconds, serve

from graphcast_ocean.graph.edges import EdgeRules, connect
from graphcast_ocean.graph.graph import build_graph
from graphcast_ocean.mesh.icosahedral import icosahedral_mesh
from graphcast_ocean.model import rollout
from graphcast_ocean.model.assembly import architecture_of, arrange_forecast, forecaster_of
from graphcast_ocean.model.forecaster import WINDOW_SPECS, driver_specs
from graphcast_ocean.parallel.layout import WHOLE
from graphcast_ocean.parallel.policy import ComputeSettings, Policy, Workload


def whole_graph(size: dict[str, Any]) -> None:
    mesh, points = icosahedral_mesh(size["refinement"]), points_at(size["resolution"], ocean=False)
    edges = connect(mesh, points, EdgeRules())
    work = Workload(len(points), len(edges.processor.senders), size["width"], size["layers"], 1, 1)
    build_graph(mesh, points, edges, Policy.choose("recompute", ComputeSettings(), work, one_device()).chunk_edges)


def make_job(name: str, size: dict[str, Any]) -> Job:
    if name == "graph":
        return lambda: {"seconds": seconds(partial(whole_graph, size))}
    example = run, domain, batch = weather_example(size)
    settings = ComputeSettings(precision=size["precision"], policy=size.get("policy", "auto"))
    if name == "training":
        return compiled_job(*example.gradient_step(settings))
    architecture, steps = architecture_of(run), 1 if size.get("alone") else 10
    policy, layout, _ = arrange_forecast(run, domain, size["batch"], steps, settings, one_device())
    prepare, advance = partial(rollout.prepare, architecture), partial(rollout.advance, architecture)
    model = layout.place(architecture.initial_weights(0), WHOLE), forecaster_of(run, domain, policy, layout).placed()
    drivers = jax.tree.map(lambda array: array[:, 0], batch.drivers)
    frames = layout.place((batch.window, drivers), (WINDOW_SPECS, driver_specs(0)))
    if steps > 1:
        return compiled_job(advance, *model, prepare(*model), *frames)
    return compiled_job(lambda w, f, *frames: advance(w, f, prepare(w, f), *frames), *model, *frames)


if __name__ == "__main__":
    serve(make_job)
