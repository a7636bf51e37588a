"""`plan`, and the choice of a memory policy."""

import re

import jax
import jax.numpy as jnp
import pytest

import graphcast_ocean as gco
from graphcast_ocean.data.sample_ocean import sample_ocean
from graphcast_ocean.graph.edges import connect
from graphcast_ocean.parallel.costs import product_flops
from graphcast_ocean.parallel.hardware import GIB, Hardware
from graphcast_ocean.parallel.policy import ComputeSettings
from graphcast_ocean.training.origins import new_run
from graphcast_ocean.training.sizing import Sizer
from tests.helpers import command, experiment, ocean_experiment
from tests.jobs import eight_devices


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    """Large enough for its activations to outweigh all else, as at full size. It is only ever compiled."""
    path = tmp_path_factory.mktemp("sized") / "ocean.nc"
    sample_ocean(resolution=2, days=12)[["thetao", "glorys_mask"]].to_netcdf(path)

    def sizer(devices=1, rollout=1, batch=1, memory=2**50, accelerated=False):
        training = {"batch": batch, "stages": [{"rollout": rollout, "steps": 6}]}
        sections = {
            "mesh": {"refinement": 4},
            "network": {"kind": "graphcast", "width": 64, "layers": 9},
            "training": training,
        }
        hardware = Hardware(eight_devices()[:devices], memory, 2**50, accelerated)
        run, problem = new_run(experiment(path, ["thetao"], split={"train": ["1993", "1993"]}, **sections), hardware)
        edges = connect(run.mesh, run.domain.points, run.manifest.edges)
        return Sizer(run, run.domain, edges, problem.experiment.training, hardware)

    return sizer


def cost(sizer, policy="recompute", **settings):
    return sizer.search(ComputeSettings(policy=policy, chunk_edges=512, **settings))


def test_memory_falls_with_partitions_and_work_does_not_grow(sized):
    one, four = cost(sized()), cost(sized(devices=4))
    assert str(four.arrangement.layout) == "1 × 4"
    assert one.device > 3 * four.device and one.state > 3.9 * four.state
    assert four.flops == pytest.approx(one.flops, rel=0.1)


@pytest.mark.slow
def test_a_further_rollout_step_costs_only_its_stored_state(sized):
    short, long = (cost(sizer := sized(rollout=steps), "regroup") for steps in (2, 6))
    window = sizer.portion(1, 1).batch.window.state
    assert (long.temporaries - short.temporaries) / 4 == pytest.approx(4 * window.size, rel=0.05)


def test_auto_takes_the_fastest_policy_that_fits(sized):
    settings = ComputeSettings(chunk_edges=512, precision="float32")
    costs = {
        name: cost(sized(accelerated=True), name, precision="float32") for name in ("keep", "recompute", "regroup")
    }
    assert sorted(costs.values(), key=lambda c: c.flops) == sorted(costs.values(), key=lambda c: -c.device)
    for name, own in costs.items():
        assert sized(memory=own.device, accelerated=True).choose(settings).arrangement.policy.name == name
    halved = sized(batch=2, memory=costs["keep"].device, accelerated=True).choose(settings).arrangement
    assert (halved.policy.name, halved.portions) == ("keep", 2)


def test_flops_count_every_turn_of_a_loop():
    def chain(x):
        return jax.lax.scan(lambda x, _: (x @ jnp.ones((7, 7)), None), x, length=5)[0]

    assert product_flops(jax.make_jaxpr(chain)(jnp.ones((3, 7))).jaxpr) == 5 * 2 * 3 * 7 * 7


def test_a_job_that_cannot_fit_is_refused_with_the_setting_that_fits(ocean_store, tmp_path):
    plan = gco.plan(ocean_experiment(ocean_store, compute={"accumulate": 1}))
    assert plan.chosen == "keep" and plan.backend == "cpu" and not plan.is_estimate
    tight = {"policy": "keep", "accumulate": 1, "memory_gib": 0.9 * plan.policies.device_gib["keep"]}
    with pytest.raises(gco.UserError, match=r"needs .* GiB on each device, which has") as refusal:
        gco.train(ocean_experiment(ocean_store, compute=tight), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    advice = re.findall(r"--set (compute\.\w+=\w+)", str(refusal.value))
    model = gco.train(ocean_experiment(ocean_store, compute=tight), tmp_path / "run", advice)
    assert advice and sum(weight.size for weight in model.weights.values()) == plan.parameters
    with pytest.raises(gco.UserError, match=r"No \[compute\] setting makes it fit. By estimate it needs \d+ such"):
        gco.train(ocean_experiment(ocean_store, compute={"memory_gib": 1e4 / GIB}), tmp_path / "other")
    with pytest.raises(gco.UserError, match="3 partitions do not divide the 1 device"):
        gco.train(ocean_experiment(ocean_store, compute={"partitions": 3}), tmp_path / "other")


@pytest.mark.slow
def test_a_plan_for_other_hardware_says_what_it_compiled_for(ocean_store, tmp_path):
    (tmp_path / "experiment.toml").write_text(ocean_experiment(ocean_store).to_toml())
    printed = command("plan", tmp_path / "experiment.toml", "--devices", 4, "--memory", 40).stdout
    assert "bfloat16, on 4 × accelerator with 40 GiB each" in printed
    assert "Compiled for cpu, in place of accelerators, so memory is an estimate" in printed
    assert len(re.findall(r"^(keep|recompute|regroup|offload) +2 × 2 +1 +≈", printed, re.MULTILINE)) == 4
    assert list(tmp_path.iterdir()) == [tmp_path / "experiment.toml"]
