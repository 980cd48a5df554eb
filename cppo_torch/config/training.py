"""Every setting of a run, with its default. YAML files hold only differences from these."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from cppo_torch.config.validation import define_setting

RESULT_INDEPENDENT_KEYS = ("checkpoint_seconds", "keep", "progress", "tensorboard", "wandb")
BASE_ROW_COUNT = 10_000  # datasets up to this size get the base values of the defaults
BASE_INTERVAL, BASE_TAU, BASE_ACTOR_LR = 250, 0.02, 1e-3


@dataclass
class DynamicsConfig:
    """The dynamics ensemble and its maximum likelihood fit."""

    RENAMED_KEYS: ClassVar[dict[str, str]] = {
        "members": "ensemble_size",
        "width": "hidden_size",
        "depth": "num_layers",
        "batch": "batch_size",
        "rate": "lr",
        "decay": "weight_decay",
        "beta": "nll_beta",
        "holdout": "holdout_ratio",
    }

    ensemble_size: int = define_setting(5, "Number of ensemble members.", ge=2)
    hidden_size: int | None = define_setting(
        None, "Units in each hidden layer. Null is 128, or 64 up to 8 observation and action columns.", gt=0
    )
    num_layers: int = define_setting(6, "Number of hidden layers.", gt=0)
    shortcut: bool | None = define_setting(
        None, "Add a linear skip connection from the inputs to the outputs. Null is true up to 256 columns."
    )
    structured: bool = define_setting(
        True, "Fit exactly linear features by least squares, and features that rarely change as jump processes."
    )
    mask_counters: bool = define_setting(
        True, "Ignore the features that only accumulate and that no prediction depends on, such as an odometer."
    )
    action_margin: float | None = define_setting(
        0.25,
        "Limit the policy's actions to the dataset's range, widened on each side by this fraction of it. "
        "Null allows the whole of action_low to action_high.",
        ge=0,
    )
    early_step_weight: float | None = define_setting(
        7.0,
        "Maximum extra sampling weight of an episode's first 30 rows, in the fit and in policy learning. "
        "They get at most a fifth of the samples. 0 samples uniformly; null sets no maximum.",
        ge=0,
    )
    steps: int | None = define_setting(
        None,
        "Gradient steps. Null is 900 to 1,800 by the number of columns, and grows as the square root of the rows "
        "above 10,000.",
        gt=0,
    )
    batch_size: int = define_setting(256, "Rows for each member in a gradient step.", gt=0)
    lr: float = define_setting(0.03, "Peak learning rate of the Muon optimizer.", gt=0)
    newton_schulz_steps: int | None = define_setting(
        None, "Iterations that orthogonalize each Muon update. Null is 2, or 5 up to 64 hidden units.", ge=2
    )
    weight_decay: float = define_setting(0.1, "Decoupled weight decay.", ge=0)
    nll_beta: float = define_setting(0.5, "Exponent of the beta-NLL loss; 0 is the plain likelihood.", ge=0, le=1)
    holdout_ratio: float = define_setting(
        0.05, "Fraction of rows held out for calibration, before the final fit on all rows.", gt=0, lt=0.5
    )
    cache: bool = define_setting(True, "Reuse a model fitted with the same data, settings and seed.")


@dataclass
class RolloutConfig:
    """Rollouts of the policy in the dynamics model."""

    RENAMED_KEYS: ClassVar[dict[str, str]] = {
        "streams": "batch_size",
        "every": "interval",
        "kept": "retained_batches",
        "horizon": "mean_episode_length",
        "carry": "persistent",
    }

    batch_size: int | None = define_setting(
        None, "Number of parallel rollouts. Null is 500, and above 128 columns falls in proportion, to 50.", gt=0
    )
    length: int = define_setting(30, "Model steps of each rollout in a batch.", gt=0)
    interval: int | None = define_setting(
        None,
        "Policy updates between two rollout batches. Null is 250, or 125 with gradient_steps. "
        "If it is set, gradient_steps does not change the defaults of steps, sac.tau and sac.actor_lr.",
        gt=0,
    )
    retained_batches: int = define_setting(8, "Rollout batches that the model buffer holds.", gt=0)
    mean_episode_length: float | None = define_setting(
        100.0, "Mean steps before a rollout resets to a dataset state at random. Null disables these resets.", ge=1
    )
    persistent: bool = define_setting(True, "Continue each rollout from its last state in the previous batch.")
    overlap: bool = define_setting(
        True, "Generate the next rollout batch during the updates, with the policy from before them."
    )
    gradient_steps: int | None = define_setting(
        None,
        "Model steps through which the actor's gradient is backpropagated; 0 uses the critics' gradient, as SAC does. "
        "Null is 8 for CPPO and MLE above 8 columns or 50,000 rows, if the model is differentiable, and otherwise 0.",
        ge=0,
    )
    start_ratio: float | None = define_setting(
        None,
        "Fraction of resets that go to an episode's first state. "
        "Null is 0.15 with gradient_steps, or 0.015 for each episode if that is less, and otherwise 0.",
        ge=0,
        le=1,
    )
    noise: str = define_setting(
        "fitted",
        "Transition noise: the members' fitted variance, or that variance calibrated on held-out rows.",
        choices=("fitted", "widened"),
    )
    reward_noise: bool = define_setting(False, "Sample model rewards, where false takes their mean.")
    jitter: float | None = define_setting(
        None,
        "Std of the action noise that the model receives, as a multiple of the dataset's action std. "
        "Null is 0.3, or 0.45 with gradient_steps if a logged episode terminates; less if the model is nearly exact, "
        "and at most the behavior policy's own noise.",
        ge=0,
    )
    hide_jitter: bool = define_setting(False, "Train the critics on the action before the noise, not after it.")
    spread: float | None = define_setting(
        None,
        "Minimum std among the members' standardized predictions, reached by mixing them at random. "
        "Null is 0.03 up to 10,000 rows, then falls as the square root of the rows.",
        ge=0,
    )
    drift: float | None = define_setting(
        None,
        "Size of a random offset that each rollout's model keeps for a batch, as a multiple of the part of the fit's "
        "error that persists between steps. Null is 2.5 with gradient_steps if no logged episode terminates, else 0.",
        ge=0,
    )
    favour: float = define_setting(
        2.0, "Log of the ratio of start-state sampling weights between the highest and the lowest return.", ge=0, le=20
    )

    @property
    def rollout_count(self) -> int:
        """`batch_size`, once its default has been resolved."""
        assert self.batch_size is not None, "`train` sets rollout.batch_size from the data"
        return self.batch_size

    @property
    def update_interval(self) -> int:
        return self.interval or BASE_INTERVAL


@dataclass
class SACConfig:
    """The actor and the critics."""

    RENAMED_KEYS: ClassVar[dict[str, str]] = {
        "lookahead": "n_step",
        "width": "hidden_size",
        "depth": "num_layers",
        "critics": "num_critics",
        "pool": "q_reduction",
        "batch": "batch_size",
        "real_share": "real_ratio",
        "critic_rate": "critic_lr",
        "critic_fall": "critic_lr_decay",
        "actor_rate": "actor_lr",
        "target_rate": "tau",
        "recency": "averaging_power",
        "actor_every": "actor_update_interval",
        "actor_delay": "critic_warmup_steps",
        "clone_steps": "bc_pretrain_steps",
        "temperature": "init_temperature",
    }

    gamma: float | None = define_setting(
        None, "Discount factor. Null is 0.99 to 0.998, depending on the episode length.", gt=0, lt=1
    )
    foresight: int | None = define_setting(
        None,
        "Maximum effective horizon 1 / (1 - discount) of the critics, in steps. "
        "Null is no limit if gamma is set; otherwise 200 if the data has terminations, and 100 if not.",
        ge=2,
    )
    n_step: int = define_setting(4, "Reward steps in a Bellman target.", gt=0)
    hidden_size: int | None = define_setting(
        None,
        "Units in each hidden layer of the actor and the critics. Null is 128, or 64 up to 8 columns and 50,000 rows.",
        gt=0,
    )
    num_layers: int = define_setting(2, "Number of hidden layers of the actor and the critics.", gt=0)
    num_critics: int | None = define_setting(None, "Number of critics. Null is 1, or 2 if q_reduction is min.", gt=0)
    q_reduction: str = define_setting("mean", "Reduction over the critics' Q-values.", choices=("mean", "min"))
    batch_size: int = define_setting(256, "Transitions in an update.", gt=0)
    real_ratio: float = define_setting(
        0.15, "Fraction of each batch that comes from the dataset; the rest comes from rollouts.", ge=0, le=1
    )
    optimiser: str = define_setting("soap", "Optimizer of the actor and the critics.", choices=("soap", "adam"))
    critic_lr: float = define_setting(2e-3, "Initial learning rate of the critics.", gt=0)
    critic_lr_decay: float = define_setting(
        0.9, "Fraction of critic_lr that the cosine schedule removes by the last update.", ge=0, le=1
    )
    actor_lr: float | None = define_setting(
        None,
        "Initial learning rate of the actor; a cosine schedule takes it to 0. "
        "Null is 0.001, or 0.002 with rollout.gradient_steps.",
        gt=0,
    )
    tau: float | None = define_setting(
        None,
        "Polyak averaging coefficient of the target critics. Null is 0.02, or 0.04 with rollout.gradient_steps.",
        ge=0,
        le=1,
    )
    averaging_power: float | None = define_setting(
        2.0, "The policy averages the actor's weights, weighting step t by about t^power. Null takes the last.", ge=0
    )
    actor_update_interval: int = define_setting(2, "Critic updates for each actor update.", gt=0)
    critic_warmup_steps: int = define_setting(
        500, "Critic updates before the first actor update; at most a tenth of steps.", ge=0
    )
    bc_pretrain_steps: int = define_setting(
        1500, "Behavior cloning steps that pretrain the actor; at most steps.", ge=0
    )
    bc_optimiser: str | None = define_setting(
        None,
        "Optimizer of that pretraining. Null is soap, or adam up to 8 columns and 50,000 rows.",
        choices=("soap", "adam"),
    )
    entropy_from_data: bool = define_setting(True, "Limit the target entropy to that of the behavior policy.")
    init_temperature: float = define_setting(0.018, "Initial entropy coefficient, which is then tuned.", gt=0)
    fixed_temperature: float | None = define_setting(
        None, "A constant entropy coefficient, in the dataset's reward units. Null tunes the coefficient.", gt=0
    )

    @property
    def discount(self) -> float:
        """The critics' discount factor: `gamma`, limited by `foresight`. Reported values use `gamma`."""
        assert self.gamma is not None, "`train` sets gamma from the data"
        return min(self.gamma, 1 - 1 / (self.foresight or math.inf))

    @property
    def initial_actor_lr(self) -> float:
        return self.actor_lr or BASE_ACTOR_LR

    @property
    def polyak_coefficient(self) -> float:
        return BASE_TAU if self.tau is None else self.tau

    @property
    def critic_count(self) -> int:
        return self.num_critics or (2 if self.q_reduction == "min" else 1)

    @property
    def offline_row_count(self) -> int:
        """The number of dataset transitions in each batch."""
        return round(self.real_ratio * self.batch_size)


@dataclass
class EvalConfig:
    """Episodes in the environment. Their returns are reported, and have no effect on training."""

    episodes: int = define_setting(10, "Episodes in each evaluation; 0 disables evaluation.", ge=0)
    every: int = define_setting(5000, "Policy updates between evaluations; 0 evaluates only at the end.", ge=0)


@dataclass
class WandbConfig:
    """Logging to Weights & Biases."""

    project: str | None = define_setting(None, "The wandb project. Null disables wandb.")
    entity: str | None = define_setting(None, "The wandb user or team.")
    group: str | None = define_setting(None, "The wandb group. Null is the dataset's and the algorithm's name.")
    offline: bool = define_setting(False, "Log to the run directory only, for a later `wandb sync`.")


@dataclass
class TrainConfig:
    """The keywords of `train`, and the keys of `cppo train` that are not about the data or the algorithm."""

    steps: int | None = define_setting(
        None,
        "Policy updates. Null is 12,000, or 10,000 up to 8 observation and action columns, and grows as the fourth "
        "root of the rows above 10,000. It is halved with rollout.gradient_steps, and doubled with extrapolate.",
        gt=0,
    )
    early_stop: bool | None = define_setting(
        None,
        "Stop after at least 60% of steps if the model's reward and the value have converged. "
        "Null is true with the default steps, for up to 8 columns and 50,000 rows.",
    )
    seed: int = define_setting(0, "Random seed.", ge=0, le=2**32 - 1)
    device: str = define_setting("auto", "cpu, cuda or cuda:N; auto is cuda if it is available.")
    threads: int = define_setting(1, "Torch CPU threads. More than 1 is slower on busy cores.", gt=0)
    precision: str = define_setting(
        "auto",
        "Data type of the hidden layers; auto is bfloat16 if the hardware supports it natively.",
        choices=("auto", "float32", "bfloat16"),
    )
    compile: bool = define_setting(False, "Compile the losses with torch.compile, which needs a C++ compiler.")
    verdict: bool = define_setting(True, "Evaluate the final policy offline.")
    select: bool = define_setting(
        True, "Deliver CPPO's best checkpoint or a behavior clone, by the verdict. False delivers the last policy."
    )
    extrapolate: bool = define_setting(
        False,
        "Trust the model beyond the dataset's range, with less pessimism. "
        "Only for large datasets whose policies you can test safely.",
    )
    dynamics: str | None = define_setting(
        None, "A run or a model file whose dynamics to use, without a fit. In Python, also a DynamicsModel."
    )
    init_from: str | None = define_setting(
        None,
        "A run whose networks to start from. The default steps, model.steps and sac.actor_lr are then a fifth, "
        "and the default rollout.interval is 80, or 40 with rollout.gradient_steps.",
    )
    checkpoint_seconds: float = define_setting(60.0, "Seconds between checkpoints.", ge=0)
    keep: int = define_setting(2, "Number of checkpoints to keep.", gt=0)
    progress: bool = define_setting(True, "Show progress bars.")
    tensorboard: bool = define_setting(False, "Also write the metrics as TensorBoard events, in the run directory.")
    model: DynamicsConfig = field(default_factory=DynamicsConfig)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    sac: SACConfig = field(default_factory=SACConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    @property
    def range_margin(self) -> float:
        """The fraction of each column's logged range by which rollouts may exceed it."""
        return float(self.extrapolate)

    @property
    def total_updates(self) -> int:
        """`steps`, once its default has been resolved."""
        assert self.steps is not None, "`train` sets steps from the data"
        return self.steps
