"""Properties of every plant."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import cppo_torch as cppo
from cppo_torch.suite import PLANTS


@pytest.fixture(scope="module", params=PLANTS)
def plant(request):
    return PLANTS[request.param]


@pytest.fixture(scope="module")
def log(plant):
    return plant.generate_log(0)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_environment_passes_check_env(plant):
    check_env(gym.make(plant.env_id).unwrapped)


def test_gymnasium_and_batched_returns_agree(plant, log):
    data = cppo.load_dataset(log, task=f"cppo_torch.suite:{plant.env_id}", **plant.load_options)
    env, history = gym.make(plant.env_id), cppo.History(data.spec)
    observation, action, done, total = env.reset(seed=5)[0], None, False, 0.0
    while not done:
        action = plant.constrain_actions(plant.compute_best_actions(history.push(observation, action)[None]))[0]
        observation, reward, terminated, truncated, _ = env.step(int(action[0]) if plant.discrete else action)
        total, done = total + reward, terminated or truncated
    assert total == pytest.approx(plant.evaluate_best_controller(1, seed=5)[0])


def test_best_controller_beats_logged_controller(plant):
    logged = plant.evaluate_logged_controller(50)
    gains = plant.evaluate_best_controller(50) - logged
    assert gains.mean() > 5 * gains.std() / np.sqrt(50)
    assert abs(logged.mean()) > 3 * logged.std()  # percentages of the logged return are meaningful


def test_log_is_continuous_within_episodes(plant, log):
    ends = log["terminals"] | log["timeouts"]
    assert 9000 <= len(ends) <= 12_000
    assert ends.sum() == plant.log_shape[0] and ends[-1]
    inside = np.flatnonzero(~ends)
    np.testing.assert_array_equal(log["next_observations"][inside], log["observations"][inside + 1])


def test_log_loads_with_its_options(plant, log):
    data = cppo.load_dataset(log, **plant.load_options)
    assert len(data.episode_starts) == plant.log_shape[0]
    assert data.observations.shape[1] <= 17 and data.actions.shape[1] <= 6
    assert (set(data.spec.action_low), set(data.spec.action_high)) == ({plant.action_low}, {plant.action_high})
    assert bool(data.spec.choices) == plant.discrete


def test_disturbances_do_not_depend_on_actions(plant):
    draws = []
    for action in (plant.action_low, plant.action_high):
        rng = np.random.default_rng(0)
        plant.step(plant.reset(8, rng)[0], np.full((8, len(plant.action_names)), action), rng)
        draws.append(rng.random())
    assert draws[0] == draws[1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("action", [-1e9, 1e9])
def test_saturated_actions_give_finite_returns(plant, action):
    returns = plant.evaluate_policy(lambda rows: np.full((len(rows), len(plant.action_names)), action), 4)
    assert np.isfinite(returns).all()


def test_seed_determines_log():
    first, repeated, other = (PLANTS["kiln"].generate_log(seed)["rewards"] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_import_excludes_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, cppo_torch.suite; assert 'torch' not in sys.modules"], check=True
    )
