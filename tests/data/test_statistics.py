from helpers.sources import COLUMNS, make_log

from cppo_torch import load_dataset
from cppo_torch.data import statistics


def test_episode_statistics_follow_the_flags():
    data = load_dataset(make_log(range(5), end=[0, 1, 0, 0, 1]), columns=COLUMNS | {"terminal": "end"})
    assert statistics.compute_episode_lengths(data).tolist() == [2, 3]
    assert statistics.compute_step_indices(data).tolist() == [0, 1, 0, 1, 2]
    assert statistics.compute_episode_returns(data).tolist() == [1, 9]
