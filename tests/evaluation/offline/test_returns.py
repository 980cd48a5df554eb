import numpy as np
import pytest
from helpers import toy
from helpers.verdicts import FQE_JUDGE

import cppo_torch as cppo
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.evaluation.offline.evaluator import open_evaluator
from cppo_torch.evaluation.offline.returns import ReturnDefinition
from cppo_torch.nn.normalization import RewardNormalizer
from cppo_torch.policies.loader import open_policy


def make_return_definition(data, gamma=0.9):
    return ReturnDefinition.from_dataset(data, RewardNormalizer.from_dataset(data, can_terminate=True), gamma)


def make_countdown_dataset(lengths, terminated, reward=1.0, **options):
    """Episodes whose one observation counts the steps that are left."""
    left = np.concatenate([np.arange(length, 0, -1.0) for length in lengths])[:, None]
    ends, terminal = left[:, 0] == 1, np.repeat(terminated, lengths)
    arrays = {"observations": left, "next_observations": left - 1, "rewards": np.full(len(left), reward)}
    arrays |= {"actions": np.random.default_rng(0).uniform(-1, 1, left.shape)}
    return cppo.load_dataset(arrays | {"terminals": ends & terminal, "timeouts": ends & ~terminal}, **options)


def test_logged_returns_are_discounted_sums():
    data = toy.dataset()
    returns = data.rewards.reshape(20, 50) @ 0.99 ** np.arange(50)
    assert make_return_definition(data, 0.99).compute_logged_returns(data) == pytest.approx(returns)


def test_single_long_episode_is_divided():
    data = toy.dataset(episodes=1, length=100)
    definition = make_return_definition(data)
    starts, lengths = definition.find_episodes(data)
    assert definition.horizon == 41 and starts.tolist() == list(range(0, 80, 10))
    assert lengths.tolist() == [41] * 6 + [40, 30]
    expected = [data.rewards[start : start + 41] @ 0.9 ** np.arange(41) for start in starts[:6]]
    assert definition.compute_logged_returns(data)[:6] == pytest.approx(expected)


def test_only_truncated_episodes_are_bootstrapped():
    def sum_discounts(steps):
        return (1 - 0.9**steps) / 0.1

    data = make_countdown_dataset([4, 10, 20], [False, True, False], termination="failure")
    assert make_return_definition(data).compute_logged_returns(data).mean() == pytest.approx(
        (sum_discounts(10) + sum_discounts(20)) / 2
    )


@pytest.mark.parametrize(
    ("termination", "reward", "early_is_better"),
    [("failure", 1.0, False), ("failure", -1.0, False), ("goal", -1.0, True), ("neutral", -1.0, True)],
)
def test_model_and_dataset_terminations_have_equal_value(termination, reward, early_is_better):
    data = make_countdown_dataset([5, 10] * 30 + [20], [True] * 61, reward, termination=termination)
    with open_evaluator(
        data, validate_config(OfflineEvaluationConfig, FQE_JUDGE | {"gamma": 0.9, "rollouts": 61})
    ) as evaluator:
        verdict = evaluator.compute_verdict(*evaluator.generate_rollouts([open_policy(lambda rows: 0 * rows, 0)]))
        second = evaluator.compute_fqe_value(open_policy(lambda rows: 0 * rows, 0))
    values = [evaluator.return_definition.compute_episode_return([reward] * length) for length in [5, 10] * 30 + [20]]
    assert (values[0] > values[1]) == early_is_better
    assert verdict["behaviour_value"] == pytest.approx(np.mean(values))
    assert verdict["mle_value"] == pytest.approx(np.mean(values), abs=0.3)
    assert second == pytest.approx(np.mean(values), abs=0.6)


def test_truncated_episode_return_continues_at_mean_reward():
    definition = make_return_definition(make_countdown_dataset([20], [True], termination="failure"))
    assert definition.compute_episode_return([2.0] * 5, terminated=True) == pytest.approx(2 * (1 - 0.9**5) / 0.1)
    assert definition.compute_episode_return([2.0] * 5, terminated=False) == pytest.approx(2 * (1 - 0.9**20) / 0.1)
