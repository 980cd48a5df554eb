import runpy
from pathlib import Path

import pytest

compute_values = runpy.run_path(Path(__file__).parents[2] / "scripts/benchmarks/adversary_gap.py")["compute_values"]


def test_default_adversary_approximates_exact_optimum():
    mle, deep, exact = compute_values(1)
    assert exact < 0.75 * mle
    assert deep == pytest.approx(exact, rel=0.1)


def test_frozen_adversary_misses_exact_optimum():
    _, deep, exact = compute_values(1, adversary_steps=0)
    assert deep > 1.2 * exact
