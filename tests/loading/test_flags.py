import numpy as np
import polars as pl
import pytest

from cppo_torch import InputError, load_dataset

FALL, LIMIT = np.arange(12) == 3, np.arange(12) == 7


def load_flags(flags, as_frame, **columns):
    """Return the terminal and truncated rows, without the last, of a source whose successors are all stored."""
    rows = np.arange(12.0) + 100 * np.cumsum(np.roll(FALL | LIMIT, 1))
    arrays = {"obs": rows, "next_obs": rows + 1, "actions": rows, "rewards": rows} | flags
    data = load_dataset(pl.DataFrame(arrays) if as_frame else arrays, columns=columns)
    return np.flatnonzero(data.terminals).tolist(), np.flatnonzero(data.truncations[:-1]).tolist()


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    "flags",
    [
        {"Dones": FALL | LIMIT, "Timeouts": LIMIT},
        {"DONE": FALL | LIMIT, "truncated": LIMIT},
        {"terminated": FALL, "truncated": FALL | LIMIT},
        {"terminateds": FALL, "dones": FALL | LIMIT},
        {"dones": FALL | LIMIT, "TimeLimit.truncated": LIMIT},
        {"not_done": 1.0 - FALL},
        {"masks": 1.0 - FALL, "terminals": LIMIT},
        {"is_terminal": FALL, "is_last": FALL | LIMIT},
        {"done": FALL, "episode_starts": np.roll(FALL | LIMIT, 1)},
        {"Terminé": FALL, "weekend": LIMIT, "end_speed": np.arange(12)},
    ],
    ids=" ".join,
)
def test_standard_flag_names_are_used(flags, as_frame):
    assert load_flags(flags, as_frame) == ([3], [7])


@pytest.mark.parametrize("as_frame", [False, True])
def test_contradictory_flags_require_a_choice(as_frame):
    flags = {"done": FALL, "terminal": LIMIT}
    with pytest.raises(InputError, match="terminal flags 1 rows and done flags 1"):
        load_flags(flags, as_frame)
    assert load_flags(flags, as_frame, terminal="done") == ([3], [7])
    assert load_flags(flags, as_frame, terminal="terminal", truncation="done") == ([7], [3])


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("name", ["game_over", "episode_end", "isDone", "batch finished", "hit_time_limit"])
def test_flag_like_column_requires_a_choice(name, as_frame):
    with pytest.raises(InputError, match=f"columns.terminal={name} "):
        load_flags({name: FALL}, as_frame)
    assert load_flags({name: FALL}, as_frame, terminal=name) == ([3], [7])
    assert load_flags({name: FALL}, as_frame, terminal="none", truncation="none") == ([], [3, 7])


def test_standard_name_with_other_values_names_the_opt_out():
    with pytest.raises(InputError, match=r"row 2, column terminal: .*columns.terminal=none"):
        load_flags({"terminal": np.arange(12)}, as_frame=True)


def test_time_limit_among_done_flags_requires_a_choice():
    flags = {"done": FALL | LIMIT, "infos": {"timed_out": LIMIT}}
    with pytest.raises(InputError, match=r"columns\.truncation=infos/timed_out "):
        load_flags(flags, as_frame=False)
    assert load_flags(flags, as_frame=False, truncation="infos/timed_out") == ([3], [7])


def test_blank_flag_is_false_only_in_a_column_without_false_values():
    assert load_flags({"done": [1 if flag else None for flag in FALL]}, as_frame=True) == ([3], [7])
    with pytest.raises(InputError, match="row 1, column done: the flag is missing"):
        load_flags({"done": [0, None, *[0] * 10]}, as_frame=True)
