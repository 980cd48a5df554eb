"""Defaults of the dynamics model that depend on the dataset's numbers of columns and rows."""

import math
from dataclasses import replace

from cppo_torch.config.training import BASE_ROW_COUNT, DynamicsConfig
from cppo_torch.data.dataset import Dataset
from cppo_torch.data.spec import Spec

REFERENCE_DIMENSION, MIN_DIMENSION_RATIO = 14, 0.5
MAX_SMALL_DIMENSION = 8  # observation and action columns, without history
SMALL_HIDDEN_SIZE, HIDDEN_SIZE = 64, 128
MAX_SHORTCUT_COLUMNS = 256  # the skip connection grows with their square


def is_small_system(spec: Spec) -> bool:
    return sum(spec.sizes) <= MAX_SMALL_DIMENSION


def compute_dimension_ratio(spec: Spec) -> float:
    """Return the factor on the fit's default steps: a system with few observations and actions converges sooner."""
    return min(max(sum(spec.sizes) / REFERENCE_DIMENSION, MIN_DIMENSION_RATIO), 1.0)


def compute_default_steps(data: Dataset) -> int:
    """Return 1,800 times `compute_dimension_ratio` up to 10,000 rows, and above that in proportion to `sqrt(rows)`."""
    return round(1800 * compute_dimension_ratio(data.spec) * math.sqrt(max(len(data) / BASE_ROW_COUNT, 1)))


def resolve_model_settings(settings: DynamicsConfig, spec: Spec) -> DynamicsConfig:
    """Return `settings` with a value for each null but `steps`."""
    hidden_size = settings.hidden_size or (SMALL_HIDDEN_SIZE if is_small_system(spec) else HIDDEN_SIZE)
    shortcut = len(spec.observation_names) <= MAX_SHORTCUT_COLUMNS if settings.shortcut is None else settings.shortcut
    iteration_count = settings.newton_schulz_steps or (5 if hidden_size <= SMALL_HIDDEN_SIZE else 2)
    return replace(settings, hidden_size=hidden_size, shortcut=shortcut, newton_schulz_steps=iteration_count)
