from dataclasses import replace

import numpy as np
import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch.simulation.episodes import run_episodes

SMALL = {
    "steps": 3000,
    "progress": False,
    "model": {"ensemble_size": 3, "hidden_size": 48, "num_layers": 2, "steps": 600},
    "rollout": {"batch_size": 300, "interval": 150},
    "sac": {
        "gamma": 0.98,
        "hidden_size": 64,
        "batch_size": 128,
        "actor_lr": 2e-3,
        "critic_lr": 2e-3,
        "bc_pretrain_steps": 100,
    },
    "eval": {"every": 0},
}

OBSERVATION_SCALE = np.array([1000, 1, 0.001])


def rescale_observations(observations):
    return np.column_stack([observations * OBSERVATION_SCALE, np.full(len(observations), 42.0)])


def make_rescaled_pendulum(seed):
    """Observations scaled by 1000 and 0.001, a constant column, actions in 0..100, rewards near -10,000, no task."""
    plain = cppo.collect("Pendulum-v1", 10_000, seed=seed)
    arrays = {
        "observations": rescale_observations(plain.observations),
        "actions": 50 + 25 * plain.actions,
        "rewards": plain.rewards - 10_000.0,
        "next_observations": rescale_observations(plain.next_observations),
        "terminals": plain.terminals,
    }
    return cppo.load_dataset(arrays), plain.spec


def compute_pendulum_return(policy, spec):
    episodes = run_episodes(
        lambda rows: (policy(rescale_observations(rows)) - 50) / 25, spec, "Pendulum-v1", list(range(20))
    )
    return np.mean([sum(rewards) for rewards in episodes])


def test_pendulum_is_learned_in_any_units(tmp_path):
    data, spec = make_rescaled_pendulum(0)
    cppo.train(cppo.CPPO(), data, tmp_path, **SMALL)
    assert compute_pendulum_return(cppo.load_policy(tmp_path), spec) > -300


@pytest.mark.parametrize(("termination", "reward_slope"), [("failure", 0.1), ("failure", 0.0), ("goal", 0.0)])
def test_policy_seeks_goal_and_avoids_failure(tmp_path, termination, reward_slope):
    """A step costs about 1, and an episode ends when the first coordinate passes 0.6. No rule is given."""
    data = toy.dataset(episodes=60)
    ends = data.next_observations[:, 0] > 0.6
    flags = {"terminals": ends, "truncations": data.truncations & ~ends}
    rewards = reward_slope * data.observations[:, 0] - 1
    data = replace(data, rewards=rewards, spec=replace(data.spec, termination=termination), **flags)
    cppo.train(cppo.CPPO(), data, tmp_path, **SMALL | {"steps": 1200})
    policy, state, ended = cppo.load_policy(tmp_path), np.zeros((50, 2)), np.zeros(50, bool)
    rng = np.random.default_rng(0)
    for _ in range(30):
        state = toy.mean_step(state, policy(state)) + toy.NOISE * rng.normal(size=state.shape)
        ended |= state[:, 0] > 0.6
    assert ended.mean() == pytest.approx(float(termination == "goal"), abs=0.1)


def test_cartpole_is_learned_from_random_actions(tmp_path):
    result = cppo.train(cppo.CPPO(), cppo.collect("CartPole-v0", 5000), tmp_path, **SMALL | {"steps": 1500})
    assert result["return_mean"] >= 190
    action = cppo.load_policy(tmp_path)(np.zeros(4))
    assert isinstance(action, np.integer) and action in (0, 1)


def test_goal_reward_is_learned_without_successors(tmp_path):
    """The only reward is 1, on the step that takes the first coordinate past 0.6. No row stores its successor."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(150):
        state = np.zeros(2)
        for step in range(30):
            action = rng.uniform(-1, 1, 1)
            next_state = toy.mean_step(state, action) + toy.NOISE * rng.normal(size=2)
            is_goal = next_state[0] > 0.6
            rows.append((state, action, float(is_goal), is_goal, step == 29 and not is_goal))
            state = next_state
            if is_goal:
                break
    keys = ("observations", "actions", "rewards", "terminals", "timeouts")
    arrays = dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))
    assert arrays["terminals"].sum() < 0.5 * 150
    cppo.train(cppo.CPPO(), cppo.load_dataset(arrays), tmp_path, **SMALL | {"steps": 1200, "verdict": False})
    policy, state, has_reached = cppo.load_policy(tmp_path), np.zeros((100, 2)), np.zeros(100, bool)
    for _ in range(30):
        state = toy.mean_step(state, policy(state)) + toy.NOISE * rng.normal(size=state.shape)
        has_reached |= state[:, 0] > 0.6
    assert has_reached.mean() > 0.9
