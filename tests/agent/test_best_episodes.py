from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import train

import cppo_torch as cppo
from cppo_torch.agent import best_episodes
from cppo_torch.config.training import DynamicsConfig
from cppo_torch.replay.offline_buffer import OfflineBuffer
from cppo_torch.training.trainer import Trainer


def build_buffer(lengths, rewards, terminates=False, termination="failure"):
    """Return episodes of the given `lengths`. `rewards` has one value for each row."""
    arrays, is_last = toy.arrays(episodes=1, length=sum(lengths)), np.zeros(sum(lengths), bool)
    is_last[np.cumsum(lengths) - 1] = True
    terminals = is_last & np.repeat(np.broadcast_to(terminates, len(lengths)), lengths)
    data = replace(
        cppo.load_dataset(arrays), rewards=np.float32(rewards), terminals=terminals, truncations=is_last & ~terminals
    )
    data = replace(data, spec=replace(data.spec, termination=termination))
    return OfflineBuffer(data, torch.device("cpu"), DynamicsConfig())


@pytest.mark.parametrize("termination", ["failure", "goal", "neutral"])
@pytest.mark.parametrize("seed", range(3))
def test_mean_rewards_match_padded_episodes(seed, termination):
    rng = np.random.default_rng(seed)
    lengths, terminates = rng.integers(1, 30, 12), rng.random(12) < 0.5
    rewards = rng.normal(size=lengths.sum())
    data, expected = build_buffer(lengths, rewards, terminates, termination), []
    for episode, is_terminated in zip(np.split(rewards, np.cumsum(lengths)[:-1]), terminates, strict=True):
        padding = [data.rewards.absorbing_reward] * (max(lengths) - len(episode)) if is_terminated else []
        expected += [np.mean([*episode, *padding])] * len(episode)
    actual = data.rewards.failure_reward + data.rewards.unit * best_episodes.compute_mean_rewards(data)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("min_row_count", "rewards", "expected"),
    [
        (10, [0, 10, 5, 9.5, 8], [1, 3]),  # 9.5 is within the tolerance
        (30, [0, 10, 5, 9.5, 8], [1, 3, 4]),
        (10, [-90, -80, -85, -80.5, -82], [1, 3]),
        (10, [3, 3, 3], [0, 1, 2]),
        (1, [0] * 18 + [5, 10], [18, 19]),  # a tenth of the rows
    ],
)
def test_best_episodes_are_selected_and_sampled(monkeypatch, min_row_count, rewards, expected):
    monkeypatch.setattr(best_episodes, "MIN_ROW_COUNT", min_row_count)
    data = build_buffer([10] * len(rewards), np.repeat(rewards, 10))
    indices = data.sample_masked_indices(best_episodes.select_best_rows(data), 2000)
    assert indices.unique().tolist() == [row for row in range(len(data)) if row // 10 in expected]


@pytest.mark.usefixtures("skip_training_curves")
@pytest.mark.parametrize("extrapolate", [False, True])
def test_failed_run_on_mixed_data_delivers_the_better_controller(tmp_path, monkeypatch, extrapolate):
    """Alternate episodes hold an action near 0.17, which is optimal, or near -0.4. A clone of both holds -0.1."""
    rng, states = np.random.default_rng(0), np.zeros((20, 51, 2))
    actions = np.tile([0.17, -0.4], 10)[:, None, None] + rng.normal(0, 0.3, (20, 50, 1))
    for step in range(50):
        states[:, step + 1] = toy.mean_step(states[:, step], actions[:, step]) + toy.NOISE * rng.normal(size=(20, 2))
    arrays = toy.arrays() | {"observations": states[:, :-1].reshape(-1, 2), "actions": actions.reshape(-1, 1)}
    arrays |= {"next_observations": states[:, 1:].reshape(-1, 2), "rewards": -abs(states[:, :-1, 0] - 0.5).ravel()}
    build_candidates = Trainer.build_candidates

    def corrupt_checkpoints(trainer, learner):
        candidates = build_candidates(trainer, learner)
        for name in filter(str.isdigit, candidates):
            candidates[name].network.actor.net.get_output_layer()[1].fill_(-9)
        return candidates

    monkeypatch.setattr(Trainer, "build_candidates", corrupt_checkpoints)
    monkeypatch.setattr(best_episodes, "MIN_ROW_COUNT", 200)
    result = train(tmp_path, data=cppo.load_dataset(arrays), steps=120, extrapolate=extrapolate)
    assert (result["selected"], result["fallback"]) == ("clone", True)
    assert "a clone of the best logged episodes" in (tmp_path / "verdict.html").read_text()
    assert cppo.load_policy(tmp_path)([0.0, 0.0]).item() == pytest.approx(0.17, abs=0.1)
