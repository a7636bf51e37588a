"""Every layout and memory policy computes what one device does."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from graphcast_ocean.data.loader import Loader
from graphcast_ocean.data.samples import Sampler, parent_record
from graphcast_ocean.model.assembly import architecture_of, engine_of
from graphcast_ocean.model.rollout import Rollout
from graphcast_ocean.parallel.hardware import Hardware
from graphcast_ocean.parallel.policy import Policy
from graphcast_ocean.training.feed import Feed
from graphcast_ocean.training.learner import Learner
from graphcast_ocean.training.origins import new_run
from graphcast_ocean.training.schedule import Schedule
from graphcast_ocean.training.steps import add_gradient, portion_loss
from tests.helpers import ocean_experiment
from tests.jobs import empty_total, layout_of, objective_of, step_arguments


class Job:
    """A sea with coasts, a rim fed by a parent, statistics for each point, and a batch of 5 two-step rollouts."""

    def __init__(self, store):
        requested = ocean_experiment(
            store,
            data={"region": {"lat": [-60, 55], "lon": [100, 330]}, "parent": str(store)},
            task={"boundary": 1, "normalisation": "seasonal"},
            mesh={"refinement": 2},
            network={"kind": "graphcast", "width": 16, "layers": 5},
            training={"batch": 5, "stages": [{"rollout": 2, "steps": 6}], "optimiser": "muon", "noise": "gaussian"},
        )
        run, self.problem = new_run(requested, Hardware.here())
        self.run, record = replace(run, statistics=self.problem.statistics()), self.problem.record
        self.sampler = Sampler(record, run.cycle, parent_record(record, record.archive))
        self.architecture = architecture_of(run)
        random = np.random.default_rng(0)
        self.weights = {
            name: random.normal(name.endswith("scale"), 0.2, shape).astype("f4")
            for name, shape in self.architecture.shapes().items()
        }

    def step(self, layout, size, **policy):
        """Loss, gradient, updated weights, and the validation loss before the update."""
        experiment, starts = self.problem.experiment, self.problem.starts("train", 2)[0]
        loader = Loader(self.sampler, experiment.loader, self.problem.ticks("train"))
        feed = Feed(loader, Schedule.of(experiment.training), layout, size, [starts], starts[:7])
        objective = objective_of(self.run, self.run.domain, layout, experiment.training, **policy)
        learner = Learner.of(self.run, objective, experiment.training)
        state, total = learner.begin(layout.place(self.weights, layout.weight_specs(self.weights)))
        validation = sum(float(portion_loss(self.architecture, state.weights, objective, p)) for p in feed.validation())
        for delivery in feed.training(0):
            state, total = learner.take(delivery.stage, state, total, delivery.portion, 1e-2)
            if delivery.ends_batch:
                break
        loss, gradient = layout.fetch(total)
        state = learner.update(state, total, 1e-2)[0]
        return {"loss": float(loss), "validation": validation, "gradient": gradient, "state": state}

    def forecast(self, layout):
        starts = self.problem.starts("train", 2)[0][:3]
        policy = Policy("recompute", "float32", 500, keep_edge_terms=True)
        engine = engine_of(self.run, self.weights, self.run.domain, policy, layout, layout.rows)
        found = np.full((3, 2, *engine.forecaster.varies.shape[:1], len(self.run.domain.points)), np.nan)
        for frames in Rollout(engine, self.sampler, starts, 2, engine.batch):
            found[frames.starts, frames.lead - 1] = frames.values / self.run.statistics.error_scale[:, None]
        return found


@pytest.fixture(scope="module")
def job(ocean_store):
    job = Job(ocean_store)
    assert len(job.run.domain.points) % 4 and len(job.run.mesh) % 4 and not job.run.domain.mask.all()
    return job


@pytest.fixture(scope="module")
def alone(job):
    return job.step(layout_of(), 5)


def bytes_on_first_device(tree):
    return sum(leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize(
    ("rows", "partitions", "size", "policy"),
    [
        (8, 1, 8, {"name": "keep", "keep_edge_terms": True}),
        (1, 8, 2, {"name": "regroup", "chunk_edges": 30}),
        (2, 4, 4, {"name": "offload", "chunk_edges": 60}),
        (3, 2, 3, {}),
    ],
    ids=str,
)
def test_a_layout_gives_one_devices_loss_gradient_and_update(job, alone, rows, partitions, size, policy):
    found = job.step(layout_of(rows, partitions), size, **policy)
    assert (found["loss"], found["validation"]) == pytest.approx((alone["loss"], alone["validation"]), rel=2e-6)
    for name, gradient in alone["gradient"].items():
        np.testing.assert_allclose(found["gradient"][name], gradient, atol=2e-5 * np.abs(gradient).max(), err_msg=name)
        change = np.asarray(alone["state"].weights[name]) - job.weights[name]
        np.testing.assert_allclose(found["state"].weights[name] - job.weights[name], change, atol=1e-5, err_msg=name)
        assert np.abs(change).max() > 1e-3
    # Three rows do not divide the width, so they each keep a copy.
    devices = partitions if rows == 3 else 8
    assert bytes_on_first_device(found["state"]) < 1.15 * bytes_on_first_device(alone["state"]) / devices


def test_a_partitioned_forecast_is_one_devices(job):
    np.testing.assert_allclose(job.forecast(layout_of(2, 4)), job.forecast(layout_of()), rtol=1e-6, atol=1e-3)


def arguments_of(job, layout, rollout=2, **policy):
    batch = job.sampler.batch(job.problem.starts("train", rollout)[0][: layout.rows], rollout)
    objective = objective_of(job.run, job.run.domain, layout, **policy)
    return *step_arguments(job.run, job.weights, objective, batch), empty_total(job.weights, layout)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_offloading_puts_activations_on_the_host_of_an_accelerator(job, platform):
    def on_host(name):
        arguments = arguments_of(job, layout_of(2, 4), name=name)
        program = jax.export.export(add_gradient, platforms=[platform])(*arguments).mlir_module()
        return re.findall(r"annotate_device_placement.*pinned_host.*-> tensor<(.*)xf32>", program)

    assert not on_host("regroup")
    ranks = {shape.count("x") + 1 for shape in on_host("offload")}
    assert {3, 4, 5} <= ranks, "nodes, the rollout's frames, and edge states"


def test_layers_gather_their_weights_one_at_a_time(job):
    program = add_gradient.lower(*arguments_of(job, layout_of(8, 1), rollout=1)).as_text()
    gathered = set(re.findall(r"all_gather.*-> tensor<(.*)xf32>", program))
    assert "16x16" in gathered and not any(shape.startswith("5x") for shape in gathered)
