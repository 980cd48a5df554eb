import numpy as np
import pytest
from helpers.sources import COLUMNS, make_log

from cppo_torch import load_dataset


@pytest.mark.parametrize("seed", range(10))
def test_resampling_preserves_an_integrator(seed):
    """With dx/dt = u and a reward of u dt, a step of any period moves x by its mean action and pays that much."""
    rng = np.random.default_rng(seed)
    gaps, u, period = rng.uniform(0.5, 1.5, 200), rng.standard_normal(200), rng.uniform(2, 9)
    t, x = np.cumsum(gaps) - gaps + 1e3 * (np.arange(200) >= 120), np.cumsum(u * gaps) - u * gaps
    data = load_dataset(make_log(t, x=x, u=u, r=u * gaps), columns=COLUMNS, period=period, cut_jumps=False)
    moved = (data.next_observations - data.observations)[:, 0]
    assert moved == pytest.approx(data.actions[:, 0] * period) and moved == pytest.approx(data.rewards)
    assert len(data) == (t[119] - t[0]) // period + (t[-1] - t[120]) // period
    assert data.observations[data.episode_starts, 0] == pytest.approx(x[[0, 120]]) and data.spec.period == period


def test_resampling_unwraps_angles_and_holds_switches():
    t = np.arange(40.0)
    frame = make_log(t, x=(0.9 * t + np.pi) % (2 * np.pi) - np.pi, mode=t // 4 % 2)
    data = load_dataset(frame, columns=COLUMNS | {"observations": ["x", "mode"]}, period=1.5, angles=["X"])
    ticks = 1.5 * np.arange(26)
    assert np.exp(1j * data.observations[:, 0]) == pytest.approx(np.exp(0.9j * ticks))
    assert np.array_equal(data.observations[:, 1], ticks // 4 % 2) and data.spec.angles == (0,)


def test_resampling_preserves_terminations_and_discrete_actions():
    frame = make_log(range(8), u=[1.0, 5, 5, 1, 1, 5, 5, 5], r=[1.0] * 7 + [100], end=[0] * 7 + [1])
    data = load_dataset(frame, columns=COLUMNS | {"terminal": "end"}, period=3, discrete=True)
    assert (data.actions[:, 0].tolist(), data.rewards.tolist()) == ([5, 1, 5], [3, 3, 101])
    assert data.terminals.tolist() == [False, False, True]
