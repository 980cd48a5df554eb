"""CPPO in float64 for small problems, with a certified bracket on the worst-case value. It does not import torch."""

from cppo_torch.exact.baselines import PosteriorSolution, pessimistic_value_iteration, ps_po, rectangular_robust
from cppo_torch.exact.interface import ModelClass, VersionSpace
from cppo_torch.exact.models.factored import Factored
from cppo_torch.exact.models.finite import Finite, LowRank
from cppo_torch.exact.models.jin_linear import JinLinear
from cppo_torch.exact.models.knr import KNR, rkhs_features
from cppo_torch.exact.models.lqr import LQR
from cppo_torch.exact.models.mixture import Linear, LinearMixture
from cppo_torch.exact.models.tabular import Tabular
from cppo_torch.exact.solver import Solution, assess, maximise, solve

__all__ = [
    "KNR",
    "LQR",
    "Factored",
    "Finite",
    "JinLinear",
    "Linear",
    "LinearMixture",
    "LowRank",
    "ModelClass",
    "PosteriorSolution",
    "Solution",
    "Tabular",
    "VersionSpace",
    "assess",
    "maximise",
    "pessimistic_value_iteration",
    "ps_po",
    "rectangular_robust",
    "rkhs_features",
    "solve",
]
