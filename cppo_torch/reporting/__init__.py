"""Text and plots for people. No module here imports torch."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from cppo_torch.reporting.sweep_report import report as report
else:  # `inspect` and `train` import this package, and do not need SciPy
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"sweep_report": ["report"]})
