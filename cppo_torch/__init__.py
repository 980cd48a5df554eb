"""Constrained Pessimistic Policy Optimization: model-based offline reinforcement learning.

The names in `__init__.pyi` are imported on first use, so `cppo --help` and `cppo_torch.exact` do not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
