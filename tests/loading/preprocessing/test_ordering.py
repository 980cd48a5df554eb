import numpy as np
import pytest
from helpers.sources import COLUMNS, get_steps, make_log, simulate_plant

from cppo_torch import InputError, load_dataset


@pytest.mark.parametrize("order", [np.arange(12)[::-1], np.random.default_rng(0).permutation(12)])
def test_unordered_rows_are_sorted_by_time(order):
    assert get_steps(load_dataset(make_log(range(12))[order], columns=COLUMNS)) == [(t, t + 1) for t in range(11)]


def test_interleaved_systems_are_separated():
    frame = make_log([0, 0, 1, 1, 2, 2], x=[0.0, 10, 1, 11, 2, 12], unit=list("ababab"))
    assert get_steps(load_dataset(frame, columns=COLUMNS | {"episode": "unit"})) == [(0, 1), (1, 2), (10, 11), (11, 12)]
    with pytest.raises(InputError, match=r"repeat the time.*columns.episode"):
        load_dataset(frame, columns=COLUMNS)


def test_recurring_label_starts_a_new_episode():
    frame = make_log(range(9), run=list("aaabbbaaa"))
    data = load_dataset(frame, columns=COLUMNS | {"episode": "run", "time": None})
    assert data.episode_starts.tolist() == [0, 2, 4]


def test_batches_of_interleaved_rows_are_separated():
    times = np.arange(40) // 6 * 3 + np.arange(40) % 3
    units = np.arange(40) // 3 % 2
    frame, columns = make_log(times, x=times + 100.0 * units, unit=units), COLUMNS | {"episode": "unit"}
    expected = get_steps(load_dataset(frame, columns=columns))
    assert len(expected) == 38 and all(after == before + 1 for before, after in expected)
    with pytest.raises(InputError, match="interleaved=true"):
        load_dataset(frame, columns=columns | {"time": None})
    assert get_steps(load_dataset(frame, columns=columns | {"time": None}, interleaved=True)) == expected


@pytest.mark.parametrize("order", ["oldest first", "newest first", "sorted", "shuffled"])
def test_repeated_hour_gives_only_true_transitions(order):
    frame = make_log([*range(20), *range(16, 40)], x=np.arange(44.0))
    frame = {
        "newest first": frame.reverse(),
        "sorted": frame.sort("t"),
        "shuffled": frame.sample(44, shuffle=True, seed=0),
    }.get(order, frame)
    steps = get_steps(load_dataset(frame, columns=COLUMNS))
    assert all(after == before + 1 for before, after in steps) and len(steps) >= (42 if "first" in order else 34)


def test_swapped_and_duplicated_rows_lose_no_transition():
    frame = make_log(range(20))
    for rows in ([0, 1, 2, 4, 3, *range(5, 20)], [0, 1, 2, 2, *range(3, 20)]):
        assert get_steps(load_dataset(frame[rows], columns=COLUMNS)) == [(time, time + 1) for time in range(19)]


@pytest.mark.parametrize("environment_count", [2, 5, 8])
def test_alternating_environments_are_separated_or_reported(environment_count):
    observations, actions, rewards = simulate_plant(environment_count)
    arrays = {
        "obs": observations[:, :-1],
        "actions": actions,
        "rewards": rewards[..., None],
        "next_obs": observations[:, 1:],
    }
    arrays = {key: values.swapaxes(0, 1).reshape(-1, values.shape[-1]) for key, values in arrays.items()}
    assert np.array_equal(load_dataset(arrays).next_observations, observations[:, 1:].reshape(-1, 2))
    del arrays["next_obs"]
    with pytest.raises(InputError, match=f"num_envs={environment_count} "):
        load_dataset(arrays)
    data = load_dataset(arrays, num_envs=environment_count)
    assert np.array_equal(data.next_observations, observations[:, 1:-1].reshape(-1, 2))


def test_daily_cycle_is_not_alternating_environments():
    phase = np.arange(500) * 2 * np.pi / 24
    arrays = {"obs": np.c_[np.sin(phase), np.cos(phase)], "actions": np.sin(1.7 * phase), "rewards": np.sin(phase)}
    assert len(load_dataset(arrays)) == 499
