import polars as pl
import pytest
from helpers.sources import COLUMNS, make_log

from cppo_torch import load_dataset


def test_reward_function_receives_unstacked_transitions(tmp_path):
    (tmp_path / "goal.py").write_text("def gain(o, a, n):\n    return (n - o)[:, -1] + a[:, 0]\n")
    frame = make_log(range(5), x=[0.0, 1, 3, 6, 10]).drop("r")
    data = load_dataset(frame, columns=COLUMNS | {"reward": None}, reward=f"{tmp_path}/goal.py:gain", history=2)
    assert data.rewards.tolist() == [1, 3, 5, 7]


@pytest.mark.parametrize("has_successors", [False, True])
def test_delayed_reward_and_terminal_flag_move_to_their_action(has_successors):
    frame = make_log(range(6), r=[None, 10.0, 11, None, 13, 14], done=[0, 0, 1, 0, 0, 0])
    data = load_dataset(
        frame.with_columns(next_x=pl.col("x") + 1) if has_successors else frame, columns=COLUMNS, reward_delay=1
    )
    assert (data.actions[:, 0].tolist(), data.rewards.tolist()) == ([0, 1, 3, 4], [10, 11, 13, 14])
    assert data.terminals.tolist() == [False, True, False, False]
