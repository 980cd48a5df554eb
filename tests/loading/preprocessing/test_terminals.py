import numpy as np
import pytest
from helpers.sources import COLUMNS, make_log, record_arrays

from cppo_torch import InputError, load_dataset


def test_missing_terminal_flags_come_from_the_task_rule():
    arrays = record_arrays("hopper")
    arrays["fell"] = arrays.pop("terminals")
    assert load_dataset(arrays, "hopper").terminals.sum() == arrays["fell"].sum()
    del arrays["next_observations"]
    assert "columns.terminal" in " ".join(load_dataset(arrays, "hopper").notes)


def test_time_limits_flagged_as_terminal_become_truncations():
    arrays = record_arrays("Pendulum-v1")
    arrays["terminals"] = arrays.pop("timeouts")
    for options in ({"task": "Pendulum-v1"}, {"termination": "timeout"}):
        data = load_dataset(arrays, **options)
        assert (data.terminals.sum(), data.truncations.sum(), data.spec.termination) == (0, 5, "neutral")


def test_only_episodes_at_the_step_limit_become_truncations():
    task = 'CartPole-v1 {"max_episode_steps": 20}'
    truth = record_arrays(task)
    rows = np.flatnonzero(truth["terminals"] | truth["timeouts"]) + 1
    is_complete = truth["terminals"][rows - 1] | (
        np.diff(rows, prepend=0) == 20
    )  # not truncated by the recording's end
    arrays = {key: truth[key][is_complete.repeat(np.diff(rows, prepend=0))] for key in truth}
    expected = arrays["terminals"]
    arrays["terminals"] = arrays["terminals"] | arrays.pop("timeouts")
    assert 0 < expected.sum() < arrays["terminals"].sum()
    assert np.array_equal(load_dataset(arrays, task).terminals, expected)


def test_costs_with_terminations_require_a_termination_type():
    arrays = record_arrays("CartPole-v1")
    assert load_dataset(arrays).spec.termination == "neutral"
    arrays["rewards"] *= -1
    with pytest.raises(InputError, match="goal or a failure"):
        load_dataset(arrays)
    assert load_dataset(arrays, termination="goal").spec.termination == "goal"
    assert load_dataset(arrays, "CartPole-v1").spec.termination == "failure"


@pytest.mark.parametrize("running_cost", [0, 0.1])
@pytest.mark.parametrize("marker", ["episode", "timeouts", "time"])
def test_final_rewards_are_never_dropped_silently(running_cost, marker):
    rng, rows = np.random.default_rng(0), np.arange(200)
    is_last = rows % 20 == 19
    rewards = running_cost * rng.random(200) + 10 * (is_last & (rows < 70))
    frame = make_log(rows + 50 * (rows // 20) * (marker == "time"), r=rewards)
    frame = frame.with_columns(
        **{"episode": {"episode": rows // 20}, "timeouts": {"timeouts": is_last}, "time": {}}[marker]
    )
    with pytest.raises(InputError, match=r"3 episodes .*row 19, row 39, row 59.*episode_end=terminal"):
        load_dataset(frame, columns=COLUMNS)
    data = load_dataset(frame, columns=COLUMNS, episode_end="terminal")
    assert np.array_equal(data.rewards, rewards) and np.array_equal(data.terminals, is_last)
    assert len(load_dataset(frame, columns=COLUMNS, episode_end="truncation")) == 190


def test_gap_or_missing_value_inside_an_episode_is_not_a_termination():
    frame = make_log(
        [0, 1, 2, 9, 10, 11, 12, 13, 14, 15], x=[0.0, 1, 2, 3, 4, None, 6, 7, 8, 9], episode=[0] * 8 + [1] * 2
    )
    data = load_dataset(frame, columns=COLUMNS, episode_end="terminal")
    assert data.observations[data.terminals, 0].tolist() == [7, 9]
