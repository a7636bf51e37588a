"""The stand-in for DeepMind's code in `model.py`: the tests' plain formulation of the network."""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from made_up import Example, weather_example
from timing import Job, compiled_job, serve

from graphcast_ocean.graph.edges import connect, node_features
from graphcast_ocean.model.assembly import architecture_of


def plain_job(example: Example, precision: str, training: bool) -> Job:
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.plain import plain_graphcast

    run, domain, batch = example
    architecture, points = architecture_of(run), domain.points
    graph = connect(run.mesh, points, run.manifest.edges), node_features(points), node_features(run.mesh)
    x = np.random.default_rng(0).standard_normal((len(batch.targets), len(points), architecture.inputs), np.float32)

    def forecast(weights: Any, x: Any, graph: Any) -> Any:
        return jax.vmap(lambda sample: plain_graphcast(weights, sample, *graph))(x.astype(precision))

    gradient = jax.value_and_grad(lambda *arguments: (forecast(*arguments).astype("float32") ** 2).mean())
    return compiled_job(gradient if training else forecast, architecture.initial_weights(0), x, graph)


def make_job(name: str, size: dict[str, Any]) -> Job:
    return plain_job(weather_example(size), size["precision"], name == "training")


if __name__ == "__main__":
    serve(make_job)
