import numpy as np
import pytest
import torch

from cppo_torch.replay.returns import (
    apply_termination,
    compute_n_step_return,
    compute_returns_to_go,
    get_n_step_indices,
)


@pytest.mark.parametrize("seed", range(8))
def test_n_step_return_matches_loop(seed):
    rng = np.random.default_rng(seed)
    stride, length = int(rng.integers(1, 4)), int(rng.integers(1, 7))
    reward, discount = torch.tensor(rng.normal(size=60)), torch.tensor(rng.random(60))
    last = torch.tensor(rng.random(60) < 0.2)
    last[-stride:] = True
    rows, valid_mask = get_n_step_indices(last, torch.arange(60), length, stride)
    total, reach = compute_n_step_return(reward[rows], discount[rows], valid_mask)
    for start in range(60):
        expected, weight = 0.0, 1.0
        for row in range(start, start + length * stride, stride):
            expected += weight * reward[row]
            weight *= discount[row]
            if last[row]:
                break
        assert (total[start], reach[start], rows[-1, start]) == (pytest.approx(expected), pytest.approx(weight), row)


@pytest.mark.parametrize("seed", range(4))
def test_returns_to_go_match_loop(seed):
    rng = np.random.default_rng(seed)
    reward, discount, last = rng.normal(size=100), rng.uniform(0.8, 1, 100), rng.random(100) < 0.02 * seed
    last[-1] = True
    expected, value = np.empty(100), 0.0
    for row in reversed(range(100)):
        expected[row] = value = reward[row] + discount[row] * (7.0 if last[row] else value)
    np.testing.assert_allclose(
        compute_returns_to_go(*map(torch.tensor, (reward, discount, last)), bootstrap_value=7.0), expected
    )


def test_apply_termination_matches_expectation():
    halt, ending, next_value, ending_value = 0.1, 0.3, 20.0, 5.0
    reward, discount = apply_termination(*map(torch.tensor, (1.0, halt, ending)), 0.9, ending_value)
    outcomes = halt * 0 + (1 - halt) * ending * ending_value + (1 - halt) * (1 - ending) * next_value
    assert reward + discount * next_value == pytest.approx(1 + 0.9 * outcomes)
