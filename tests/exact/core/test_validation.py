import re
import subprocess
import sys

import numpy as np
import pytest

from cppo_torch import exact
from cppo_torch.errors import InputError

MDP = [[0.0], [1.0]], 0.9, [1, 0]
DATA = [0, 1], [0, 0], [1, 1]
IDENTITY_KERNEL = np.eye(2)[:, None]


def solve_tabular(*data, **options):
    return exact.solve(exact.Tabular(*MDP), *(data or DATA), **options)


CASES = {
    "gamma is 1;": lambda: exact.Tabular(MDP[0], 1, MDP[2]),
    "gamma is nan": lambda: exact.Tabular(MDP[0], np.nan, MDP[2]),
    "gamma is '0.9'": lambda: exact.Tabular(MDP[0], "0.9", MDP[2]),
    "rewards[1, 0] is nan": lambda: exact.Tabular([[0], [np.nan]], *MDP[1:]),
    "rewards has rows of different lengths": lambda: exact.Tabular([[0], [1, 2]], *MDP[1:]),
    "initial sums to 2": lambda: exact.Tabular(*MDP[:2], [1, 1]),
    "initial[1] is -1": lambda: exact.Tabular(*MDP[:2], [2, -1]),
    "initial has shape [3]; expected [2]": lambda: exact.Tabular(*MDP[:2], [1, 0, 0]),
    "states: 20,001 exceeds the limit": lambda: exact.Tabular(np.zeros((20_001, 1)), 0.9, np.eye(1, 20_001)[0]),
    "states[1] is 1, which is terminal": lambda: exact.solve(exact.Tabular(*MDP, terminal=[1]), *DATA),
    "states[1] is 2": lambda: solve_tabular([0, 2], *DATA[1:]),
    "actions[0] is -1": lambda: solve_tabular(DATA[0], [-1, 0], DATA[2]),
    "next_states[1] is 0.5": lambda: solve_tabular(*DATA[:2], [0, 0.5]),
    "next_states has shape [1]; expected [2]": lambda: solve_tabular(*DATA[:2], [0]),
    "states is empty": lambda: solve_tabular([], [], []),
    "states has dtype <U1": lambda: solve_tabular(["a", "b"], *DATA[1:]),
    "xi is -1": lambda: solve_tabular(xi=-1),
    "xi is 'tight'": lambda: solve_tabular(xi="tight"),
    "delta is 0": lambda: solve_tabular(delta=0),
    "tolerance is 0": lambda: solve_tabular(tolerance=0),
    "model_class is <class": lambda: exact.solve(exact.Tabular, *DATA),
    "policy[1] sums to 0.5": lambda: exact.assess(solve_tabular().space, [[1], [0.5]]),
    "kernels[1, 0, 0] sums to 2": lambda: exact.Finite(*MDP, [IDENTITY_KERNEL, 2 * IDENTITY_KERNEL]),
    "from state 0 by action 0 to state 1": lambda: exact.solve(exact.Finite(*MDP, [IDENTITY_KERNEL]), *DATA),
    "no phi and mu give a valid kernel": lambda: exact.LowRank(*MDP, np.ones((1, 2, 1, 1)), np.ones((1, 2, 1))),
    "largest error is at state 1, action 0": lambda: exact.LinearMixture(
        *MDP, (IDENTITY_KERNEL * [[[1]], [[0]]])[..., None]
    ),
    "parameters: 65 exceeds": lambda: exact.LinearMixture(*MDP, np.ones((2, 1, 2, 65))),
    "some combination of phi must be 1": lambda: exact.JinLinear(*MDP, [[[1]], [[2]]]),
    "requires a tabular, factored": lambda: exact.JinLinear(*MDP, IDENTITY_KERNEL).fit(*DATA, xi="calibrated"),
    "requires a Tabular, KNR or LQR": lambda: exact.ps_po(exact.JinLinear(*MDP, IDENTITY_KERNEL).fit(*DATA)),
    "require the Tabular class": lambda: exact.rectangular_robust(exact.JinLinear(*MDP, IDENTITY_KERNEL).fit(*DATA)),
    "make 4 states, but rewards has 2": lambda: exact.Factored(*MDP, [2, 2], [[0], [1]]),
    "parents[0][0] is 1": lambda: exact.Factored(*MDP, [2], [[1]]),
    "edges make 3 cells": lambda: exact.KNR(*MDP, IDENTITY_KERNEL, [[0, 1]], 1, 1),
    "edges[0] must increase": lambda: exact.KNR(*MDP, IDENTITY_KERNEL, [[1, 0]], 1, 1),
    "sigma is 0": lambda: exact.KNR(*MDP, IDENTITY_KERNEL, [[0]], 0, 1),
    "action_cost must be symmetric and positive": lambda: exact.LQR([[1]], [[0]], 0.9, [[1]], 1, 1),
    "no policy stabilizes": lambda: exact.solve(exact.LQR([[1]], [[1]], 0.9, [[1]], 0.1, 3), [[1]], [[0]], [[2]]),
}


@pytest.mark.parametrize("message", CASES)
def test_invalid_input_error_names_parameter(message):
    with pytest.raises(InputError, match=re.escape(message)):
        CASES[message]()


def test_input_arrays_are_not_modified():
    rewards = np.array([[1.0], [2.0]])
    exact.Tabular(rewards, 0.9, np.float32([0.3, 0.7]), terminal=[1])
    assert rewards.tolist() == [[1], [2]]


def test_import_loads_no_other_package():
    code = "import sys, cppo_torch.exact; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    packages = {name.split(".")[1] for name in modules if name.startswith("cppo_torch.")}
    assert packages == {"errors", "exact"} and "torch" not in modules
