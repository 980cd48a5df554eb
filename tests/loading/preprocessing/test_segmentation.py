import numpy as np
import pytest
from helpers.sources import COLUMNS, get_steps, make_log

from cppo_torch import InputError, load_dataset


def test_label_change_is_a_truncation():
    data = load_dataset(make_log(range(6), run=list("aaabbb")), columns=COLUMNS | {"episode": "run"})
    assert get_steps(data) == [(0, 1), (1, 2), (3, 4), (4, 5)]
    assert data.rewards.tolist() == data.actions[:, 0].tolist() == [0, 1, 3, 4]
    assert data.truncations.tolist() == [False, True, False, True] and not data.terminals.any()


def test_time_gap_and_clock_restart_end_episodes():
    data = load_dataset(make_log([*range(8), 9, 10, 50, 51, *range(5)]), columns=COLUMNS)
    assert get_steps(data) == [(t, t + 1) for t in (*range(7), 9, 50, *range(4))]
    assert (data.episode_starts.tolist(), data.spec.period) == ([0, 7, 8, 9], 1)


def test_irregular_times_require_a_period():
    frame = make_log(np.cumsum(np.random.default_rng(0).exponential(1, 50)))
    with pytest.raises(InputError, match=r"unevenly spaced.*period="):
        load_dataset(frame, columns=COLUMNS)
    with pytest.raises(InputError, match="shorter than the source's own step"):
        load_dataset(frame, columns=COLUMNS, period=0.01)


def test_single_row_label_is_dropped_with_a_note():
    frame = make_log(range(7), run=["A", "\u00e9", "e\u0301", "\u00e9", "a", "a", "a"])
    data = load_dataset(frame, columns=COLUMNS | {"episode": "run"})
    assert get_steps(data) == [(1, 2), (2, 3), (4, 5), (5, 6)] and "dropped (row 0)" in data.notes[0]
