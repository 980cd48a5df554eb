"""Evaluate any number of policies in one model, with one radius, on the same logged episodes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.data.dataset import Dataset
from cppo_torch.data.statistics import compute_default_gamma
from cppo_torch.dynamics.cache import finish_fit
from cppo_torch.dynamics.coverage import COVERAGE_QUANTILE, compute_novelty_threshold, is_covered
from cppo_torch.dynamics.ensemble import CHUNK_SIZE
from cppo_torch.dynamics.trainer import MAX_NOVELTY_ROWS, DynamicsTrainer, check_row_count
from cppo_torch.errors import DivergenceError
from cppo_torch.evaluation.offline.adversary import NoveltyBins
from cppo_torch.evaluation.offline.calibration import ReplayedBehavior, measure_return_error
from cppo_torch.evaluation.offline.disturbances import infer_disturbances
from cppo_torch.evaluation.offline.fqe import run_fitted_q_evaluation
from cppo_torch.evaluation.offline.model_diagnostics import compute_model_diagnostics
from cppo_torch.evaluation.offline.result import Evidence, Verdict, build_result
from cppo_torch.evaluation.offline.returns import ReturnDefinition
from cppo_torch.evaluation.offline.rollouts import ModelEpisodes, StepPolicy, generate_episodes
from cppo_torch.evaluation.offline.starts import EpisodeSample
from cppo_torch.nn.device import DeviceContext
from cppo_torch.policies.loader import NormalizedPolicy, PolicyAdapter
from cppo_torch.replay.known_functions import verify_functions
from cppo_torch.storage.datasets import compute_data_hash

SEED_OFFSET = 0x5EED  # separates the evaluator's RNG stream from the fit's
ROLLOUT_NOVELTY_ROWS = 6000  # of a policy's rollouts; novelty needs every member, so their steps are subsampled
ACTION_NOVELTY_ROWS = 1000


class PolicyRollouts(NamedTuple):
    """A policy's episodes in the model. The tensors are [steps, episodes]."""

    episodes: ModelEpisodes
    bin_indices: Tensor  # of each step's novelty
    is_covered: Tensor
    is_unfamiliar: Tensor
    range_halt_probability: Tensor  # beyond the dataset's range, halting costs the adversary nothing
    action_novelty: float = 0.0  # see `Evidence`
    clipped_fraction: float = 0.0

    def compute_returns(self, halt_probability: Tensor, halt_unfamiliar: bool = True) -> Tensor:
        """Return the normalized returns [episodes], given the halting probabilities [bins]."""
        probability = halt_probability[self.bin_indices]
        return self.episodes.compute_returns(probability.maximum(self.range_halt_probability * halt_unfamiliar))


class OfflineEvaluator:
    """It uses the fit's holdout model where there is one, since policies are trained in the final model."""

    def __init__(self, data: Dataset, fit: DynamicsTrainer, settings: OfflineEvaluationConfig) -> None:
        self.spec, self.fit, self.settings, self.data = data.spec, fit, settings, fit.data
        holdout_model = fit.get_holdout_model()
        self.dynamics = holdout_model or fit.get_final_model()
        gamma = settings.gamma or compute_default_gamma(data)
        self.return_definition = definition = ReturnDefinition.from_dataset(data, self.data.rewards, gamma)
        novelty = self.dynamics.compute_novelty(self.data, math.ceil(len(data) / MAX_NOVELTY_ROWS))
        self.bins, self.novelty_threshold = NoveltyBins(novelty), compute_novelty_threshold(novelty)
        self.novelty_std = max(float(novelty.std()), 1e-6)

        self._reset_seed()
        ensemble_size = self.dynamics.net.ensemble_size
        self.sample = EpisodeSample(data, definition, settings.rollouts, ensemble_size, self.data.device)
        self.disturbances = infer_disturbances(self.dynamics, self.data, self.sample.rows)
        self.clone_rollouts = self._replay_behavior()
        self.return_error = measure_return_error(self.clone_rollouts.episodes, self.sample, self.data, definition)
        self.xi = settings.xi or self.bins.find_radius(
            lambda halt: self.clone_rollouts.compute_returns(halt, halt_unfamiliar=False).mean(),
            self.return_error.total / self.data.rewards.unit,
        )
        self.diagnostics = (
            compute_model_diagnostics(holdout_model, self.data, fit.holdout_mask) if holdout_model else {}
        )

    def _reset_seed(self) -> None:
        torch.manual_seed(self.settings.seed + SEED_OFFSET)

    def _replay_behavior(self) -> PolicyRollouts:
        """Each member gets the disturbances that another inferred, since its own would cancel its errors."""
        behavior = ReplayedBehavior(self.data, self.settings.clone_steps, self.fit.context.dtype)
        rows = self.sample.rows
        disturbances = infer_disturbances(self.dynamics, self.data, rows, member_offset=1)
        (episodes,) = generate_episodes(
            [behavior], self.dynamics, self.data, self.return_definition, rows, disturbances
        )
        return self._annotate_episodes(episodes)

    def generate_rollouts(
        self, policies: Sequence[PolicyAdapter], trained_on_data: bool = False
    ) -> list[PolicyRollouts]:
        """Run `policies` in one batch. Its size changes a policy's episodes only through rounding errors.

        Policies that were `trained_on_data` know no more than the model, so novel actions do not excuse a low value.
        """

        def ignore_rows(policy: NormalizedPolicy) -> StepPolicy:
            return lambda state, _: policy(state)

        self._reset_seed()
        normalized = [NormalizedPolicy(policy, self.spec, self.data.normalizer) for policy in policies]
        step_policies, rows = [ignore_rows(policy) for policy in normalized], self.sample.rows
        batch = generate_episodes(
            step_policies, self.dynamics, self.data, self.return_definition, rows, self.disturbances
        )
        return [
            self._annotate_episodes(episodes)._replace(
                clipped_fraction=0.0 if self.spec.task else policy.clipped_fraction,
                action_novelty=0.0 if trained_on_data else self._compute_action_novelty(policy),
            )
            for policy, episodes in zip(normalized, batch, strict=True)
        ]

    @torch.no_grad()
    def _compute_novelty(self, state: Tensor, action: Tensor) -> Tensor:
        chunks = zip(state.split(CHUNK_SIZE), action.split(CHUNK_SIZE), strict=True)
        return torch.cat([self.dynamics.predict_transition(*chunk).novelty for chunk in chunks])

    def _compute_action_novelty(self, policy: NormalizedPolicy) -> float:
        stride = math.ceil(len(self.data) / ACTION_NOVELTY_ROWS)
        state, logged_action = self.data.state[::stride], self.data.action[::stride]
        increase = self._compute_novelty(state, policy(state)) - self._compute_novelty(state, logged_action)
        return float(increase.mean()) / self.novelty_std

    def _annotate_episodes(self, episodes: ModelEpisodes) -> PolicyRollouts:
        stride = math.ceil(self.sample.rows.numel() / ROLLOUT_NOVELTY_ROWS)
        is_running = episodes.survival_probability[::stride] > 0
        novelty = torch.zeros_like(is_running, dtype=torch.float32)
        novelty[is_running] = self._compute_novelty(
            episodes.state[::stride][is_running], episodes.action[::stride][is_running]
        )
        novelty = novelty.repeat_interleave(stride, 0)[: len(episodes.state)]
        if not (episodes.discounted_reward.isfinite().all() and novelty.isfinite().all()):
            raise DivergenceError("the model's predictions are not finite")
        normalizer = self.data.normalizer
        observations = normalizer.denormalize_state(episodes.state)
        is_unfamiliar = normalizer.is_out_of_range(observations)
        return PolicyRollouts(
            episodes,
            self.bins.get_bin_indices(novelty),
            is_covered(normalizer, observations, novelty, self.novelty_threshold),
            is_unfamiliar,
            self.data.compute_range_excess(episodes.state).square().clamp(max=1) * is_unfamiliar,
        )

    def denormalize_value(self, value: Tensor) -> Tensor:
        return self.return_definition.failure_value + self.data.rewards.unit * value.double()

    def compute_worst_returns(self, rollouts: PolicyRollouts, xi: float, halt_unfamiliar: bool = True) -> Tensor:
        """Return the returns [episodes], in the user's units, in the worst model within `xi`."""
        worst_case = self.bins.minimize_objective(lambda halt: rollouts.compute_returns(halt, False).mean(), xi)
        return self.denormalize_value(rollouts.compute_returns(worst_case, halt_unfamiliar))

    def compute_pessimistic_value(self, rollouts: PolicyRollouts, xi: float) -> tuple[float, float]:
        """Return a lower confidence bound on the value in the worst model within `xi`, and its standard error."""
        value = self.sample.estimate_mean(self.compute_worst_returns(rollouts, xi))
        return max(value.mean - value.margin, self.compute_failure_value(rollouts)), value.standard_error

    def compute_fitted_returns(self, rollouts: PolicyRollouts) -> Tensor:
        return self.denormalize_value(rollouts.episodes.compute_returns())

    def compute_failure_value(self, rollouts: PolicyRollouts) -> float:
        """Return the value of failing before the first step, which is a lower bound on the policy's value."""
        return self.sample.estimate_mean(self.denormalize_value(rollouts.episodes.compute_failure_values()[0])).mean

    def collect_evidence(self, rollouts: PolicyRollouts) -> Evidence:
        """Compare each model episode with the logged one whose disturbances it met."""
        sample, definition = self.sample, self.return_definition
        fitted = self.compute_fitted_returns(rollouts)
        within_radius, worst = (self.compute_worst_returns(rollouts, self.xi, flag) for flag in (False, True))
        max_reward = max(float(self.data.reward.max()), definition.rewards.sum_absorbing_rewards(1.0))
        max_value = definition.failure_value + self.data.rewards.unit * max_reward * definition.discount_sum
        logged_value = sample.estimate_mean(sample.logged_returns).mean
        return Evidence(
            gain=sample.estimate_mean(fitted - sample.logged_returns),
            model_margin=sample.estimate_mean(fitted - within_radius).mean,
            range_margin=sample.estimate_mean(within_radius - worst).mean,
            return_error=self.return_error.total,
            gain_limits=(self.compute_failure_value(rollouts) - logged_value, max_value - logged_value),
            action_novelty=rollouts.action_novelty,
            clipped_fraction=rollouts.clipped_fraction,
            unfamiliar_column=self._find_unfamiliar_column(rollouts.episodes),
            novelty_margin=self._compute_novelty_margin(rollouts),
        )

    def _compute_novelty_margin(self, rollouts: PolicyRollouts) -> float:
        """Unfamiliar steps are left out, since the range margin accounts for them."""
        rewards, is_novel = rollouts.episodes.discounted_reward, ~(rollouts.is_covered | rollouts.is_unfamiliar)
        excess = rewards.clamp(min=0) * (is_novel.float() - (1 - COVERAGE_QUANTILE))
        return self.data.rewards.unit * self.sample.estimate_mean(excess.sum(0)).mean

    def _find_unfamiliar_column(self, episodes: ModelEpisodes) -> str:
        excess = (episodes.state - episodes.state.clamp(self.data.state_min, self.data.state_max)).square()
        feature_index = int((excess * episodes.survival_probability[..., None]).sum((0, 1)).argmax())
        column_indices = [*range(len(self.spec.observation_names)), *self.spec.cycle_lengths]
        return self.spec.observation_names[column_indices[feature_index]]

    def compute_occupancy(self, episodes: ModelEpisodes) -> Tensor:
        """Return each step's discount times its survival probability, [steps, episodes]."""
        discounts = torch.tensor(self.return_definition.discounts[: len(episodes.state)], device=self.data.device)
        return discounts[:, None] * episodes.survival_probability

    def compute_verdict(self, rollouts: PolicyRollouts) -> dict[str, Any]:
        """Return the offline evaluation keys of `result.json`."""
        episodes, (value, standard_error) = rollouts.episodes, self.compute_pessimistic_value(rollouts, self.xi)
        occupancy, survival, limits = self.compute_occupancy(episodes), episodes.survival_probability, self.data.limits
        verdict = Verdict(
            pessimistic_value=value,
            value_error=standard_error,
            mle_value=self.sample.estimate_mean(self.compute_fitted_returns(rollouts)).mean,
            behaviour_value=self.sample.behavior_value.mean,
            behaviour_error=self.sample.behavior_value.standard_error,
            clone_value=self.sample.estimate_mean(self.compute_fitted_returns(self.clone_rollouts)).mean,
            failure_value=self.compute_failure_value(rollouts),
            horizon=self.return_definition.horizon,
            verdict_xi=self.xi,
            return_error=self.return_error.total,
            coverage=compute_weighted_fraction(rollouts.is_covered, occupancy),
            unfamiliar_rate=compute_weighted_fraction(rollouts.is_unfamiliar, occupancy),
            state_error=self.diagnostics.get("state_error"),
            calibration=self.diagnostics.get("calibration"),
            violation_rate=compute_weighted_fraction(limits.is_violated(episodes.state), survival) if limits else None,
        )
        return build_result(verdict, self.collect_evidence(rollouts))

    def compute_fqe_value(self, policy: PolicyAdapter) -> float | None:
        """Return the value by fitted Q evaluation, or None if `fqe_steps` is 0."""
        if not (steps := self.settings.fqe_steps):
            return None
        self._reset_seed()
        normalized_policy = NormalizedPolicy(policy, self.spec, self.data.normalizer)
        value = run_fitted_q_evaluation(normalized_policy, self.data, self.return_definition, steps)
        return float(self.denormalize_value(torch.tensor(value)))


def compute_weighted_fraction(mask: Tensor, weights: Tensor) -> float:
    return float(weights[mask].sum() / weights.sum())


@contextmanager
def open_evaluator(data: Dataset, settings: OfflineEvaluationConfig) -> Iterator[OfflineEvaluator]:
    """Fit a model as training does, and yield an evaluator that uses it. Restore torch's global state on exit."""
    check_row_count(data)
    verify_functions(data)
    context = DeviceContext.from_config(settings)
    with context.activate():
        fit = DynamicsTrainer(data, settings.model, context, settings.seed)
        for _ in finish_fit(fit, compute_data_hash(data), settings.progress):
            pass
        yield OfflineEvaluator(data, fit, settings)
