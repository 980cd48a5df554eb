"""The value of a run that a sweeper such as Optuna optimizes."""

from omegaconf import OmegaConf

from cppo_torch.algos import CPPO, Algorithm
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_value
from cppo_torch.errors import InputError
from cppo_torch.evaluation.offline.result import format_value

COMMON_VALUE = "common_value"
# The numeric keys of result.json, by the stage that computes them, with their default direction if they have one.
EPISODE_OBJECTIVES = {
    **dict.fromkeys(("return_mean", "score", "last_return_mean", "last_score"), "maximize"),
    "return_std": "minimize",
    "length_mean": None,
}
VERDICT_OBJECTIVES = {
    **dict.fromkeys(("pessimistic_value", "mle_value", "gain", "lead", "better", "coverage"), "maximize"),
    **dict.fromkeys(("value_error", "return_error", "unfamiliar_rate", "worse", "fallback"), "minimize"),
    **dict.fromkeys(("behaviour_value", "behaviour_error", "clone_value", "failure_value", "horizon", "verdict_xi")),
}
ADVERSARY_OBJECTIVES = {"constraint": "minimize", "xi": None, "multiplier": None}
DIRECTIONS = {
    COMMON_VALUE: "maximize",
    **EPISODE_OBJECTIVES,
    **VERDICT_OBJECTIVES,
    **ADVERSARY_OBJECTIVES,
    **dict.fromkeys(("model_error", "seconds"), "minimize"),
    **dict.fromkeys(("gamma", "updates", "seed")),
}


def get_direction(objective: str) -> str:
    """Resolve `${direction:${objective}}`, the default of `hydra.sweeper.direction`."""
    if (direction := DIRECTIONS.get(objective)) is None:
        options = ", ".join(key for key in DIRECTIONS if DIRECTIONS[key])
        raise InputError(f"objective={objective} needs hydra.sweeper.direction=; these have a default: {options}")
    return direction


OmegaConf.register_resolver("direction", get_direction, replace=True)  # on import, so that workers have it


def validate_objective(objective: str, algorithm: Algorithm) -> None:
    """Raise an `InputError` if `objective` is not a key of the result. A plugin's `summary` may add any key."""
    if type(algorithm).__module__ == CPPO.__module__:
        validate_value("objective", objective, str, choices=tuple(DIRECTIONS))


def require_objective_value(
    objective: str, algorithm: Algorithm, config: TrainConfig, dataset_config: DatasetConfig
) -> None:
    """Raise an `InputError` if `objective` would be null in the result of this run."""
    reason = None
    if objective in EPISODE_OBJECTIVES:
        reason = _find_missing_episode_reason(objective, config, dataset_config)
    elif objective in (*VERDICT_OBJECTIVES, "model_error") and not algorithm.uses_model:
        reason = f"algo={algorithm.name} fits no model"
    elif objective in VERDICT_OBJECTIVES and not config.verdict:
        reason = "verdict=false"
    elif objective in ADVERSARY_OBJECTIVES and not isinstance(algorithm, CPPO):
        reason = f"algo={algorithm.name} has no constrained adversary"
    if reason:
        raise InputError(f"objective={objective} would be null, since {reason}; objective={COMMON_VALUE} never is")


def _find_missing_episode_reason(objective: str, config: TrainConfig, dataset_config: DatasetConfig) -> str | None:
    from cppo_torch.simulation.episodes import can_evaluate
    from cppo_torch.tasks import find_task
    from cppo_torch.training.run import load_source

    if not config.eval.episodes:
        return "eval.episodes=0"
    data = load_source(dataset_config, config.seed)
    if not can_evaluate(data.spec):
        return f"{data.name} has no environment"
    if objective in ("score", "last_score") and find_task(str(data.spec.task)).references is None:
        return f"task={data.spec.task} has no reference returns"
    return None


def compute_common_value(directory: str, dataset_config: DatasetConfig, judge: OfflineEvaluationConfig) -> float:
    """Return the pessimistic value of the run in `directory` under an evaluator that its settings do not affect."""
    from cppo_torch.evaluation.rank import rank
    from cppo_torch.training.run import load_source

    [result] = rank(directory, load_source(dataset_config, judge.seed), judge=judge)
    print(f"objective   {format_value(result['pessimistic_value'])}, the pessimistic value under the common evaluator")
    return result["pessimistic_value"]
