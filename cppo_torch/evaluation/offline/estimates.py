"""Sample means with their confidence bounds."""

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

CONFIDENCE = 0.95  # of each one-sided bound


class Estimate(NamedTuple):
    """A mean of `sample_size` independent values. The standard error of a single value is unknown, and stored as 0."""

    mean: float
    standard_error: float
    sample_size: int

    @classmethod
    def from_samples(cls, values: Tensor) -> Estimate:
        size = len(values)
        return cls(float(values.mean()), float(values.std()) / math.sqrt(size) if size > 1 else 0.0, size)

    @property
    def margin(self) -> float:
        """The distance from the mean to each bound, by Student's t distribution."""
        from scipy.special import stdtrit  # every command imports this module, and most need no SciPy

        if self.sample_size == 1:
            return math.inf
        return float(stdtrit(self.sample_size - 1, CONFIDENCE)) * self.standard_error
