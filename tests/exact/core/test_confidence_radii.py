import numpy as np
import pytest
from helpers import exact_reference as reference
from helpers.exact_examples import fit_example

from cppo_torch import exact
from cppo_torch.exact.problems.toy_text import ToyTextEnvironment


@pytest.mark.parametrize("n", [60, 2000])
def test_calibrated_radius_has_nominal_coverage_and_is_tight(n):
    example = ToyTextEnvironment("frozenlake").build_example()
    spaces = [fit_example(example, n, seed, xi="calibrated") for seed in range(30)]
    ratios = np.array([space.distance(example.truth) / space.xi for space in spaces])
    assert (ratios <= 1).mean() >= 0.9 and np.median(ratios) > 0.25


def test_single_samples_do_not_imply_determinism():
    tabular = exact.Tabular(np.zeros((50, 1)), 0.9, np.full(50, 0.02))
    single_visits = np.arange(50), np.zeros(50), np.arange(50)
    assert tabular.fit(*single_visits, xi="calibrated").xi == 4
    assert tabular.fit(*(np.tile(column, 20) for column in single_visits), xi="calibrated").xi < 0.01


def test_textbook_radius_matches_weissman_formula():
    mdp, data = reference.generate_problem(0)
    assert exact.Tabular(*mdp).fit(*data, delta=0.1).xi == pytest.approx(12 * (3 * np.log(2) + np.log(60)) / 150)
