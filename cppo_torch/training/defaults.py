"""Defaults that depend on the dataset's size and episodes. None depends on its name."""

from cppo_torch.agent.rollouts import TERMINATION_JITTER
from cppo_torch.algos import Algorithm, BuiltInAlgorithm
from cppo_torch.config.training import (
    BASE_ACTOR_LR,
    BASE_INTERVAL,
    BASE_ROW_COUNT,
    BASE_TAU,
    RolloutConfig,
    TrainConfig,
)
from cppo_torch.data.dataset import Dataset
from cppo_torch.data.statistics import compute_default_gamma
from cppo_torch.dynamics.defaults import HIDDEN_SIZE, SMALL_HIDDEN_SIZE, is_small_system, resolve_model_settings
from cppo_torch.dynamics.trainer import WARM_START_RATIO
from cppo_torch.errors import InputError

BASE_STEPS, SMALL_SYSTEM_STEPS = 12_000, 10_000
BASE_ROLLOUT_COUNT, MIN_ROLLOUT_COUNT, BASE_COLUMN_COUNT = 500, 50, 128
MAX_SMALL_ROW_COUNT = 50_000  # more rows support a more precise policy than a small network can represent
BASE_SPREAD = 0.03
GRADIENT_STEPS = 8
GRADIENT_DRIFT = 2.5  # the model errs more, and for longer, on a trained policy than on the rows that it fitted
EXTRAPOLATION_STEP_RATIO = 2  # a policy beyond the logged range is further from its clone
GRADIENT_UPDATE_RATIO = 0.5  # on the critics' updates, which with model gradients need not fit the effect of an action
MAX_START_RATIO, START_RATIO_PER_EPISODE = 0.15, 0.015
WARM_START_INTERVAL = 80  # a short run needs frequent rollouts, or the policy and the adversary overshoot each other


def scale_update_count(base_steps: float, settings: TrainConfig, data: Dataset) -> int:
    """Adapt `base_steps`, which suit `BASE_ROW_COUNT` rows, to `data` and to `init_from`."""
    relative_size = max(len(data) / BASE_ROW_COUNT, 1)
    steps = round(base_steps * relative_size**0.25, -3)
    return round(steps * (WARM_START_RATIO if settings.init_from else 1))


def compute_sac_update_count(settings: TrainConfig, data: Dataset) -> int:
    """Return the default `steps` without model gradients."""
    return scale_update_count(SMALL_SYSTEM_STEPS if is_small_system(data.spec) else BASE_STEPS, settings, data)


def fill_defaults(settings: TrainConfig, data: Dataset, algorithm: Algorithm) -> None:
    """Replace the nulls that stand for such defaults, in place, and adapt to `init_from`."""
    relative_size = max(len(data) / BASE_ROW_COUNT, 1)
    is_small = is_small_system(data.spec) and len(data) <= MAX_SMALL_ROW_COUNT
    if settings.early_stop is None:
        settings.early_stop = is_small and settings.steps is None and not settings.init_from
    settings.model = resolve_model_settings(settings.model, data.spec)
    settings.sac.hidden_size = settings.sac.hidden_size or (SMALL_HIDDEN_SIZE if is_small else HIDDEN_SIZE)
    settings.sac.bc_optimiser = settings.sac.bc_optimiser or ("adam" if is_small else "soap")
    if settings.rollout.batch_size is None:  # this bounds the model buffer, which every checkpoint holds
        size_ratio = min(BASE_COLUMN_COUNT / data.observations.shape[1], 1)
        settings.rollout.batch_size = max(round(BASE_ROLLOUT_COUNT * size_ratio), MIN_ROLLOUT_COUNT)
    fill_gradient_defaults(settings.rollout, data, algorithm, is_small)
    fill_update_defaults(settings, data)
    if settings.extrapolate and settings.rollout.jitter is None and data.terminals.any():
        settings.rollout.jitter = TERMINATION_JITTER  # with less, a policy keeps no margin from a termination
    settings.sac.num_critics = settings.sac.critic_count
    if settings.rollout.spread is None:
        settings.rollout.spread = BASE_SPREAD / relative_size**0.5
    if settings.sac.gamma is None:
        settings.sac.gamma = compute_default_gamma(data)
        settings.sac.foresight = settings.sac.foresight or get_default_foresight(data)


def fill_gradient_defaults(rollout: RolloutConfig, data: Dataset, algorithm: Algorithm, is_small: bool) -> None:
    """Resolve `gradient_steps`, `start_ratio` and `drift`. On a small system, SAC is as good and faster."""
    obstacle = find_gradient_obstacle(data)
    if rollout.gradient_steps is None:
        is_preferred = algorithm.prefers_model_gradient and type(algorithm).build is BuiltInAlgorithm.build
        rollout.gradient_steps = GRADIENT_STEPS if is_preferred and not (is_small or obstacle) else 0
    if rollout.gradient_steps and obstacle:
        raise InputError(f"rollout.gradient_steps={rollout.gradient_steps} needs differentiable steps, but {obstacle}")
    if rollout.start_ratio is None:
        start_ratio = min(MAX_START_RATIO, START_RATIO_PER_EPISODE * len(data.episode_starts))
        rollout.start_ratio = start_ratio if rollout.gradient_steps else 0.0
    if rollout.drift is None:  # episodes that terminate show the model how a failure develops
        rollout.drift = GRADIENT_DRIFT if rollout.gradient_steps and not data.terminals.any() else 0.0


def fill_update_defaults(settings: TrainConfig, data: Dataset) -> None:
    """Resolve the number and the rates of the updates. With model gradients they are fewer and larger.

    An explicit `rollout.interval` keeps SAC's values, since fewer updates would then be fewer rollout batches too.
    """
    rollout, sac = settings.rollout, settings.sac
    ratio = GRADIENT_UPDATE_RATIO if rollout.gradient_steps and rollout.interval is None else 1
    step_ratio = ratio * (EXTRAPOLATION_STEP_RATIO if settings.extrapolate else 1)
    settings.steps = settings.steps or round(step_ratio * compute_sac_update_count(settings, data))
    rollout.interval = rollout.interval or round(ratio * (WARM_START_INTERVAL if settings.init_from else BASE_INTERVAL))
    sac.tau = BASE_TAU / ratio if sac.tau is None else sac.tau
    sac.actor_lr = sac.actor_lr or BASE_ACTOR_LR / ratio * (WARM_START_RATIO if settings.init_from else 1)


def find_gradient_obstacle(data: Dataset) -> str | None:
    """Return why a model step has no useful gradient with respect to the action, or None if it has one."""
    if data.spec.choices or data.spec.integer_actions:
        return "the actions are discrete"
    if data.function_keys:
        return f"{data.function_keys[0]} is a function"
    return None


def get_default_foresight(data: Dataset) -> int:
    """A longer horizon increases the variance of the targets, and is useful only to anticipate terminations."""
    return 200 if data.terminals.any() else 100
