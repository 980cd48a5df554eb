"""Solve the built-in examples, and evaluate their models with the reference implementation."""

import numpy as np

from cppo_torch import exact
from cppo_torch.exact.problems.examples import EXAMPLES
from helpers import exact_reference as reference


def solve_example(name, n, seed=0, **options):
    example = EXAMPLES[name](seed)
    data = example.sample(n, np.random.default_rng(seed))
    return example, data, exact.solve(example.model_class, *data, **options)


def get_mdp_parameters(model_class):
    return model_class.mdp.rewards, model_class.mdp.gamma, model_class.mdp.initial


def compute_value(model_class, kernel, policy):
    return reference.compute_value_and_gradient(get_mdp_parameters(model_class), kernel, policy)[0]


def compute_distance(kernel, other, data):
    return np.mean(np.abs(kernel - other).sum(-1)[data[0], data[1]] ** 2)


def fit_example(example, n, seed=0, **options):
    return example.model_class.fit(*example.sample(n, np.random.default_rng(seed)), **options)
