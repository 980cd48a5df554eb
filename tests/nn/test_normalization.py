from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.terminations import make_terminating_dataset

from cppo_torch.config.training import DynamicsConfig
from cppo_torch.data.dataset import Spec
from cppo_torch.nn.normalization import Normalizer, RewardNormalizer
from cppo_torch.replay.offline_buffer import OfflineBuffer

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(5))
def test_normalizer_round_trips_in_any_units(seed):
    rng = np.random.default_rng(seed)
    size = 10.0 ** rng.integers(-8, 200, 4)
    observations = torch.tensor((rng.normal(size=(200, 4)) + rng.normal(size=4) * 1e4) * size)
    observations[:, 1], observations[:, 3] = 7.3, torch.tensor(rng.uniform(-3, 3, 200))
    normalizer = Normalizer(Spec(tuple("abcd"), ("u", "v"), (0.0, 5.0), (100.0, 5.0), angles=(3,)))
    normalizer.fit(observations)
    states = normalizer.normalize_observation(observations)
    torch.testing.assert_close(states.std(0, correction=0), torch.tensor([1.0, 0, 1, 1, 1]))
    torch.testing.assert_close(normalizer.denormalize_state(states), observations, rtol=1e-6, atol=1e-6)
    turned = observations + torch.tensor([0, 1e6, 0, 4 * np.pi], dtype=torch.float64)
    torch.testing.assert_close(normalizer.normalize_observation(turned), states)
    actions = torch.tensor([[0.0, 5], [25, 5], [100, 5]], dtype=torch.float64)
    torch.testing.assert_close(normalizer.normalize_action(actions), torch.tensor([[-1.0, 0], [-0.5, 0], [1, 0]]))
    torch.testing.assert_close(normalizer.denormalize_action(normalizer.normalize_action(actions)), actions)


@pytest.mark.parametrize(("ends", "shift"), [(False, -1e4), (False, 300.0), (True, 0.0)])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_normalized_rewards_are_invariant_to_units(scale, shift, ends):
    data = make_terminating_dataset("neutral") if ends else toy.dataset()
    plain, changed = (
        OfflineBuffer(replace(data, rewards=r), CPU, DynamicsConfig())
        for r in (data.rewards, (data.rewards + shift) * scale)
    )
    torch.testing.assert_close(changed.reward, plain.reward)
    assert changed.rewards.compute_absorbing_value(0.9) == pytest.approx(plain.rewards.compute_absorbing_value(0.9))


@pytest.mark.parametrize("termination", ["neutral", "failure", "goal"])
@pytest.mark.parametrize("shift", [-5.0, 0.3, 20.0])
def test_failure_state_has_minimum_value(termination, shift):
    data = make_terminating_dataset(termination)
    data = replace(data, rewards=data.rewards + shift)
    scale = RewardNormalizer.from_dataset(data, can_terminate=True)
    rewards = scale.normalize(torch.tensor(data.rewards))
    assert rewards.min() >= 0 and scale.compute_absorbing_value(0.9) >= 0
    np.testing.assert_allclose(scale.failure_reward + scale.unit * rewards.double().numpy(), data.rewards, atol=1e-5)
    after = scale.failure_reward + scale.unit * scale.compute_absorbing_value(0.9) * 0.1
    lowest, highest = min(0, data.rewards.min()), max(0, data.rewards[~data.terminals].max())
    assert after == pytest.approx({"neutral": 0, "failure": lowest, "goal": highest}[termination], abs=1e-9)
