"""The settings of offline evaluation: the keys under `judge.` on the command line, and the `judge` dict in Python."""

from dataclasses import dataclass, field

from cppo_torch.config.training import DynamicsConfig, TrainConfig
from cppo_torch.config.validation import define_setting


@dataclass
class OfflineEvaluationConfig:
    """The model, the radius and the sample sizes of offline evaluation."""

    xi: float | None = define_setting(
        None, "Radius, as a mean squared L1 distance. Null calibrates it on the logged returns.", gt=0, lt=4
    )
    gamma: float | None = define_setting(None, "Discount factor. Null is the value that training uses.", gt=0, lt=1)
    seed: int = define_setting(0, "Random seed of the model fit and the rollouts.", ge=0, le=2**32 - 1)
    rollouts: int = define_setting(
        60, "Model episodes of each policy; at most one for each logged episode and member.", ge=2
    )
    clone_steps: int = define_setting(1000, "Behavior cloning steps of the policy that calibrates the radius.", gt=0)
    fqe_steps: int = define_setting(6000, "Gradient steps of fitted Q evaluation; 0 disables it.", ge=0)
    device: str = define_setting("auto", "cpu, cuda or cuda:N; auto is cuda if it is available.")
    threads: int = define_setting(1, "Torch CPU threads.", gt=0)
    precision: str = define_setting(
        "auto", "Data type of the hidden layers, as in training.", choices=("auto", "float32", "bfloat16")
    )
    compile: bool = define_setting(False, "Compile the model's loss with torch.compile.")
    progress: bool = define_setting(True, "Show progress bars.")
    model: DynamicsConfig = field(default_factory=DynamicsConfig)

    @classmethod
    def from_train_config(cls, config: TrainConfig) -> OfflineEvaluationConfig:
        """Return the settings of a run's own verdict. A small run uses fewer rollouts and cloning steps."""
        return cls(
            gamma=config.sac.gamma,
            seed=config.seed,
            rollouts=max(min(cls.rollouts, config.rollout.rollout_count), 2),
            clone_steps=min(cls.clone_steps, config.total_updates),
            device=config.device,
            threads=config.threads,
            precision=config.precision,
            compile=config.compile,
            model=config.model,
        )
