import numpy as np
import pytest
from helpers.sources import record_arrays

from cppo_torch import History, load_dataset


@pytest.mark.parametrize("length", [2, 4])
def test_stacked_rows_equal_those_of_history(length):
    arrays = record_arrays("hopper")
    arrays["actions"] += 2
    plain, data = load_dataset(arrays), load_dataset(arrays, history=length, angles=[1])
    history, starts = History(data.spec), set(plain.episode_starts)
    for row in range(len(plain)):
        if row in starts:
            history.reset()
            observed = history.push(plain.observations[row])
        assert np.array_equal(observed, data.observations[row])
        observed = history.push(plain.next_observations[row], plain.actions[row])
        assert np.array_equal(observed, data.next_observations[row])
    names = data.spec.observation_names
    assert [names[angle] for angle in data.spec.angles[:2]] == ["observations[1]", "observations[1](t-1)"]
    assert np.array_equal(data.observations[5, 11:25], np.r_[plain.actions[4], plain.observations[4]])
