from dataclasses import replace

import numpy as np
import pytest
from helpers import toy

import cppo_torch as cppo


def train_policy(directory, data, **changes):
    cppo.train(cppo.CPPO(), data, directory, **toy.tiny(verdict=False, **changes))
    return cppo.load_policy(directory)


def test_policy_does_not_depend_on_action_bounds_or_units(tmp_path):
    arrays = toy.arrays()
    rescaled = arrays | {"actions": 4 * arrays["actions"] + 16, "rewards": 8 * arrays["rewards"]}
    narrow = train_policy(tmp_path / "narrow", cppo.load_dataset(arrays, action_low=-2, action_high=2))
    wide = train_policy(tmp_path / "wide", cppo.load_dataset(rescaled, action_low=0, action_high=10_000))
    rows = arrays["observations"][:50]
    np.testing.assert_allclose((wide(rows) - 16) / 4, narrow(rows), atol=1e-3)


def generate_bandit(row_count=2000):
    """One-step episodes. The best gear is 0 or 3, by the sign of the context, and the best throttle is 0.5."""
    rng = np.random.default_rng(0)
    context = rng.choice([-1, 1], (row_count, 1)) + rng.normal(0, 0.1, (row_count, 1))
    actions = np.column_stack([rng.integers(0, 4, row_count), rng.uniform(-1, 1, row_count)])
    rewards = np.sign(context[:, 0]) * actions[:, 0] - 4 * (actions[:, 1] - 0.5) ** 2 + 12
    return {"observations": context, "actions": actions, "rewards": rewards, "terminals": np.ones(row_count, bool)}


def test_one_step_episodes_with_mixed_actions(tmp_path):
    data = cppo.load_dataset(generate_bandit())
    data = replace(data, spec=replace(data.spec, integer_actions=(0,)))
    policy = train_policy(tmp_path, data, steps=800, model={"steps": 300}, sac={"actor_lr": 5e-3, "critic_lr": 1e-2})
    actions = policy([[-1.0], [1.0]])
    assert actions[:, 0].tolist() == [0, 3]
    assert actions[:, 1] == pytest.approx(0.5, abs=0.25)
