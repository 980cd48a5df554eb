"""Choose which of a run's policies to deliver."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.trainer import DynamicsTrainer
from cppo_torch.evaluation.offline.calibration import ReturnError
from cppo_torch.evaluation.offline.evaluator import OfflineEvaluator, PolicyRollouts
from cppo_torch.evaluation.offline.page import write_page
from cppo_torch.evaluation.offline.result import NO_VERDICT
from cppo_torch.evaluation.offline.starts import EpisodeSample
from cppo_torch.policies.loader import PolicyAdapter
from cppo_torch.policies.policy import Policy

CLONE_NAME, BEST_EPISODE_CLONE_NAME = CLONE_NAMES = "clone", "best_episode_clone"
BIAS_FACTOR = 2.0  # the model's bias can both lower the clone's value and raise a checkpoint's
NO_SELECTION = NO_VERDICT | dict.fromkeys(("selected", "fallback"))


def select_policy(
    dataset: Dataset,
    fit: DynamicsTrainer,
    settings: OfflineEvaluationConfig,
    candidates: Mapping[str, Policy],
    page_path: Path,
    extrapolate: bool = False,
) -> tuple[str, dict[str, Any]]:
    """Return the name of the candidate to deliver and the keys of `NO_SELECTION` for it, and write its page.

    `candidates` are any clones, under `CLONE_NAMES`, and then the checkpoints from first to last.
    `extrapolate` credits steps beyond the logged range in the selection, but not in the verdict.
    """
    evaluator = OfflineEvaluator(dataset, fit, settings)
    adapters = [PolicyAdapter(f"policy {name}", policy, dataset.spec) for name, policy in candidates.items()]
    rollouts = dict(zip(candidates, evaluator.generate_rollouts(adapters, trained_on_data=True), strict=True))
    returns = {name: compute_selection_returns(evaluator, item, extrapolate) for name, item in rollouts.items()}
    name = choose_candidate(returns, evaluator.sample, evaluator.return_error)
    is_clone = name in CLONE_NAMES
    selection = {"selected": CLONE_NAME if is_clone else name, "fallback": is_clone}
    result = evaluator.compute_verdict(rollouts[name]) | selection
    write_page(page_path, evaluator, rollouts[name], result, describe_candidate(name, list(candidates)), dataset.name)
    return name, result


def compute_selection_returns(evaluator: OfflineEvaluator, rollouts: PolicyRollouts, extrapolate: bool) -> Tensor:
    """Return the returns [episodes] with halting beyond the logged range, less training's penalty for `state_limits`.

    Without that penalty, a clone that earns more by exceeding a limit would replace a policy that keeps it.
    """
    episodes, data = rollouts.episodes, evaluator.data
    returns = episodes.compute_returns(None if extrapolate else rollouts.range_halt_probability)
    if data.limits is not None:
        returns = returns - (evaluator.compute_occupancy(episodes) * data.limits.compute_penalty(episodes.state)).sum(0)
    return evaluator.denormalize_value(returns)


def choose_candidate(returns: Mapping[str, Tensor], sample: EpisodeSample, error: ReturnError) -> str:
    """Return the last checkpoint's name, unless `returns`, each [episodes], are evidence against it.

    An earlier checkpoint replaces it by being significantly better. The best clone replaces a checkpoint whose
    advantage the model's bias could produce, since the checkpoint was optimized against such errors.
    """

    def compute_advantage(name: str, other_name: str) -> tuple[float, float]:
        """Return the estimate and its upper confidence bound, each plus the resolution."""
        difference = sample.estimate_mean(returns[name] - returns[other_name])
        advantage = difference.mean + error.resolution
        return advantage, advantage + difference.margin

    def compute_mean_return(name: str) -> float:
        return sample.estimate_mean(returns[name]).mean

    checkpoints = [name for name in returns if name not in CLONE_NAMES]
    last = checkpoints[-1]
    superior = [name for name in checkpoints if compute_advantage(last, name)[1] < 0]
    best = max(superior, key=compute_mean_return, default=last)
    if (clone := max((name for name in returns if name in CLONE_NAMES), key=compute_mean_return, default=None)) is None:
        return best
    (advantage, max_advantage), bias = compute_advantage(best, clone), error.significant_bias
    return clone if advantage < bias or max_advantage < BIAS_FACTOR * bias else best


def describe_candidate(name: str, names: list[str]) -> str:
    if name in CLONE_NAMES:
        source = "logged behaviour" if name == CLONE_NAME else "best logged episodes"
        return f"a clone of the {source}, delivered because no trained checkpoint was reliably as good"
    if name == names[-1]:
        return "the run's last checkpoint"
    return f"the checkpoint at update {name}, delivered because it did better than the last one"
