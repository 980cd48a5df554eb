"""The settings of `collect`."""

from dataclasses import dataclass

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.validation import define_setting


@dataclass
class CollectionConfig:
    rows: int = define_setting(100_000, "Number of transitions to record.", ge=1)
    noise: float = define_setting(
        0.0,
        "Std of Gaussian action noise, as a fraction of half the action range. For discrete actions, the probability "
        "of a random action. It has no effect on the random policy.",
        ge=0,
    )
    seed: int = define_setting(0, "Seed of the environments, the noise and a stochastic policy.", ge=0)
    workers: int | None = define_setting(
        None, "Number of processes; null uses every core. The data does not depend on it.", ge=1
    )
    max_gigabytes: float = define_setting(DatasetConfig.max_gigabytes, "Size limit of the recorded arrays.", gt=0)
