import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import graphcast_ocean as gco
from graphcast_ocean.training import losses
from graphcast_ocean.training.settings import Extremes
from tests.helpers import ocean_experiment
from tests.jobs import Setup, mean_loss


def comparison(members, target, mask=None, climatology=0.0, **extremes):
    members, target = np.array(members, "f4")[:, None], np.array([target], "f4")
    mask = np.ones(target.shape, bool) if mask is None else np.array([mask], bool)
    scales, about = np.full((1, 1), 2, "f4"), np.array([climatology], "f4")
    return losses.Comparison(members, target, mask, mask * 1.0, ("x",), scales, about, Extremes(**extremes), None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mse", [0.25, 9, 0]),
        ("l1", [0.5, 3, 0]),
        ("huber", [0.125, 2.5, 0]),
        ("l1_l2", [0.025 + 0.2375, 0.15 + 8.55, 0]),
    ],
)
def test_a_loss_equals_its_worked_example(name, expected):
    """Errors of 1, −6 and 0, on a scale of 2."""
    np.testing.assert_allclose(losses.BUILT_IN[name](comparison([[11, 4, 7]], [10, 10, 7]))[0], expected, rtol=1e-6)


def test_exloss_weighs_only_extremes_that_fall_short():
    target = np.arange(20.0)
    error = np.where(np.arange(20) % 2, 2, -2)
    found = losses.exloss(comparison([target + error], target))[0]
    # The lowest two and the highest two are extreme; 1 is forecast too high, and 18 too low.
    np.testing.assert_allclose(found, np.where(np.isin(target, [1, 18]), 100 / 81, 1), rtol=1e-6)


def test_tails_leave_out_land_and_ties_and_can_follow_the_anomaly():
    target, wet = [0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 99, -99], [1] * 10 + [0] * 2
    low, high = comparison([target], target, wet, fraction=0.2).tails()
    assert not low.any() and np.flatnonzero(high).tolist() == [8, 9]
    low, high = comparison([target], target, wet, [-9] + [0] * 8 + [9, 0, 0], by="anomaly").tails()
    assert (np.flatnonzero(low).tolist(), np.flatnonzero(high).tolist()) == ([9], [0])


def test_fair_crps_of_two_members_is_on_average_that_of_their_whole_distribution():
    members, truth = np.random.default_rng(0).normal(0, 2, (2, 200_000)), 0.7
    exact = truth * (2 * stats.norm.cdf(truth) - 1) + 2 * stats.norm.pdf(truth) - 1 / np.sqrt(np.pi)
    assert losses.crps(comparison(members, np.full(200_000, 2 * truth))).mean() == pytest.approx(exact, rel=0.01)


@given(st.lists(st.integers(-50, 50), min_size=3, max_size=3), st.integers(-50, 50))
def test_crps_is_its_double_sum(members, truth):
    pairs = sum(abs(a - b) for a in members for b in members) / (2 * 3 * 2)
    expected = (np.abs(np.array(members) - truth).mean() - pairs) / 2
    assert losses.crps(comparison([[m] for m in members], [truth]))[0, 0] == pytest.approx(expected, abs=1e-4)


def test_a_deterministic_stage_takes_the_absolute_error_without_noise(ocean_store):
    stages = [{"steps": 1, "deterministic": True}, {"steps": 1}]
    setup = Setup(ocean_experiment(ocean_store, training={"loss": "crps", "stages": stages, "steps": 2}))
    weights, batch, objective = setup.random_weights(), setup.batch(), setup.objective()
    deaf = {name: 0 * weight if "noise" in name else weight for name, weight in weights.items()}
    expected = mean_loss(setup.run, deaf, objective.with_recipe(loss=losses.l1), batch)
    found = mean_loss(setup.run, weights, objective.for_stage(setup.training.stages[0]), batch)
    assert found == pytest.approx(expected, rel=1e-5)
    with pytest.raises(gco.UserError, match="none is left for a stage with noise"):
        Setup(
            ocean_experiment(ocean_store, training={"loss": "crps", "stages": [stages[0] | {"steps": 99}, stages[1]]})
        )
    with pytest.raises(gco.UserError, match="a last stage without it"):
        Setup(ocean_experiment(ocean_store, training={"loss": "crps", "stages": stages[::-1]}))
