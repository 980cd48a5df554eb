"""Each plant's equations and controller, against closed forms and scalar loops."""

import math

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

from cppo_torch.suite import PLANTS, Plant
from cppo_torch.suite.plants import platoon


class MeanGenerator:
    """A generator without noise: every draw is the mean of its distribution."""

    def normal(self, mean, std, size):
        return np.zeros(size) + mean

    def uniform(self, low, high, size):
        return np.full(size, (low + high) / 2)

    def random(self, size):
        return np.full(size, 0.5)

    def poisson(self, mean, size):
        return np.full(size, mean)


def simulate_constant_action(plant: Plant, state, action, step_count=1):
    states = np.array([state], dtype=float)
    for _ in range(step_count):
        result = plant.step(states, np.array([action], dtype=float), MeanGenerator())
        states = result.states
    return result


def test_tank_reaches_torricelli_steady_state():
    result = simulate_constant_action(PLANTS["tank"], [5, 5, 1, 1, 12, 13], [3.0, 2.5], 500)
    first, second = 3.33 * 3.0, 3.35 * 2.5
    flows = np.array([0.7 * first + 0.4 * second, 0.6 * second + 0.3 * first, 0.4 * second, 0.3 * first])
    levels = (flows / [0.071, 0.057, 0.071, 0.057]) ** 2 / (2 * 981)
    assert result.observations[0, :4] == pytest.approx(levels)
    assert result.rewards[0] == pytest.approx(-abs(levels[0] - 12) - abs(levels[1] - 13) - 0.01 * (9 + 6.25))


@pytest.mark.parametrize("step_count", [1, 4, 5, 10, 40])
def test_kiln_step_response_is_delayed_exponential(step_count):
    result = simulate_constant_action(PLANTS["kiln"], [80, 0, 60, 60, 60, 60], [75], step_count)
    expected = 95 - 15 * (11 / 12) ** max(step_count - 4, 0)
    assert result.observations[0, 0] == pytest.approx(expected)
    assert result.rewards[0] == pytest.approx((expected - 70) / 2 - 3.75 - 100 * (expected > 90))


@pytest.mark.parametrize(("on_hand", "unsold", "reward"), [(8, 3, 50 - 28 - 1.5), (2, 0, 20 - 28)])
def test_inventory_loses_unmet_demand(on_hand, unsold, reward):
    result = simulate_constant_action(PLANTS["inventory"], [on_hand, 4, 6], [7])
    assert (result.observations[0].tolist(), result.rewards[0]) == ([unsold + 4, 6, 7], reward)


def test_maglev_falls_freely_without_current():
    before, after = (simulate_constant_action(PLANTS["maglev"], [10_000, 0], [0], count) for count in (6, 7))
    assert after.observations[0] == pytest.approx([10_000 + 1e6 * 9.81 * 0.035**2 / 2, 9.81 * 0.035])
    assert after.terminals[0] and not before.terminals[0]


def test_maglev_equilibrium_is_unstable():
    early, late = (simulate_constant_action(PLANTS["maglev"], [10_000.001, 0], [800], count) for count in (30, 31))
    growth = (late.states[0, 0] - 10_000) / (early.states[0, 0] - 10_000)
    assert growth == pytest.approx(math.exp(0.005 * math.sqrt(2 * 9.81 / 0.01)), rel=0.02)


def test_platoon_lqr_matches_riccati_solution():
    a, b = platoon.STATE_MATRIX, platoon.INPUT_MATRIX
    cost_to_go = solve_discrete_are(a, b, np.eye(8), np.eye(4))
    expected_gain = np.linalg.solve(np.eye(4) + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)
    np.testing.assert_allclose(PLANTS["platoon"].best_gain, expected_gain, atol=1e-9)
    expected_return = 200 * (4 - 0.2**2 * np.trace(cost_to_go[4:, 4:]))
    assert PLANTS["platoon"].evaluate_best_controller().mean() == pytest.approx(expected_return, rel=0.02)


def test_mountain_car_matches_gymnasium():
    from gymnasium.envs.classic_control import MountainCarEnv

    env, step_count, terminated = MountainCarEnv(), 0, False
    env.state = state = np.array([-0.5, 0.0])
    while not terminated:
        throttle = 1 if state[1] >= 0 else -1
        expected, reward, terminated, _, _ = env.step(throttle + 1)
        result = simulate_constant_action(PLANTS["mountain_car"], state, [throttle])
        state, step_count = result.states[0], step_count + 1
        assert state == pytest.approx(expected, abs=1e-6)
        assert (result.rewards[0], result.terminals[0]) == (reward, terminated)
    assert step_count > -PLANTS["mountain_car"].evaluate_best_controller(20).min()


def test_queue_step_matches_expected_values():
    states, actions = np.tile([10.0, 1.0], (50_000, 1)), np.full((50_000, 1), 2.0)
    result = PLANTS["queue"].step(states, actions, np.random.default_rng(0))
    assert result.states.mean(axis=0) == pytest.approx([10 - 2 * 0.6 + 3 * 0.6, 0.95], rel=0.005)
    assert result.rewards.mean() == pytest.approx(5 * 2 * 0.6 - 1.5 * 2 - 0.3 * 10, abs=0.05)


@pytest.mark.parametrize("jobs_per_server", [1, 1.5, 2, 3])
def test_queue_optimum_beats_threshold_policies(jobs_per_server):
    plant = PLANTS["queue"]
    threshold_returns = plant.evaluate_policy(lambda rows: rows[:, 0] // jobs_per_server, 3000)
    assert plant.evaluate_best_controller(3000).mean() > threshold_returns.mean()


def test_reactor_reaches_closed_form_steady_state():
    flow = 4 / 7
    a, b, _ = simulate_constant_action(PLANTS["reactor"], [1, 0, 10], [flow], 200).states[0]
    assert a == pytest.approx(max(np.roots([1 / 6, 5 / 6 + flow, -10 * flow])))
    assert b == pytest.approx(5 / 6 * a / (5 / 3 + flow))


def test_ball_accelerates_on_tilted_beam_and_falls_off():
    result = simulate_constant_action(PLANTS["ball_beam"], [0, 0, 0.1], [0.1], 30)
    assert result.states[0, 1] == pytest.approx(5 / 7 * 9.81 * math.sin(0.1) * 1.5)
    assert result.terminals[0]
