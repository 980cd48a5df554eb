"""The dynamics model: an ensemble of diagonal Gaussians over the next state and the reward."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from cppo_torch.config.training import DynamicsConfig
from cppo_torch.dynamics.structure import TargetStructure, build_design_matrix, compute_targets
from cppo_torch.nn.distributions import compute_beta_nll, soft_clamp
from cppo_torch.nn.ensemble_mlp import EnsembleMLP
from cppo_torch.nn.normalization import Normalizer
from cppo_torch.replay.offline_buffer import OfflineBuffer

SATURATION_RATIO = 0.002  # if this fraction of rows equals a feature's minimum or maximum, that value is a hard bound
BOUND_MARGIN = 2.0  # otherwise, sampled states may leave the dataset's range by this multiple of the range
CHUNK_SIZE = 2048  # rows in one forward pass; more would exceed the CPU cache
REFERENCE_STATE_ERROR = 0.02  # a held-out RMSE of the standardized state change, below which a model is nearly exact
JUMP_LOGIT_OFFSET = -4.0  # jumps are rare, so their probability starts near 2%


def select_rows(values: Tensor, member_indices: Tensor) -> Tensor:
    """Select from [ensemble, batch, size] for `member_indices` that broadcast to [..., batch]."""
    batch_size = values.shape[1]
    indices = member_indices * batch_size + torch.arange(batch_size, device=member_indices.device)
    return values.flatten(0, 1).index_select(0, indices.flatten()).unflatten(0, indices.shape)


class JumpPrediction(NamedTuple):
    """For the features that rarely change, each [ensemble, batch, jump features]."""

    probability: Tensor
    mean: Tensor  # with `std`, of the change, given that there is one
    std: Tensor


class DynamicsPrediction(NamedTuple):
    """Each member's prediction. An outcome is the next state followed by the reward, of size `state + 1`."""

    state: Tensor  # [batch, state]
    action: Tensor  # [batch, action]
    mean: Tensor  # [ensemble, batch, outcome]
    std: Tensor  # [ensemble, batch, outcome], calibrated on the holdout rows
    termination_probability: Tensor  # [batch]; zero if the task has a termination rule
    novelty: Tensor  # [batch], the log variance of the members' means, standardized over the dataset
    jumps: JumpPrediction | None = None  # `mean` and `std` assume that no jump occurs

    def select_members(self, member_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and std, [..., batch, outcome], for `member_indices` that broadcast to [..., batch]."""
        return select_rows(self.mean, member_indices), select_rows(self.std, member_indices)


class EnsembleDynamics(nn.Module):
    """Each member predicts the standardized state change and reward, their log variance, and a termination logit.

    With `model.structured`, exactly linear features bypass the network, and each jump feature has a logit for changing.
    Set points are inputs only for the reward and the termination logit, which then take a second forward pass.
    """

    target_mean: Tensor
    target_std: Tensor
    outcome_min: Tensor
    outcome_max: Tensor
    action_mask: Tensor  # false for an action whose bounds are equal
    is_set_point: Tensor
    depends_on_set_points: Tensor  # of the network's outputs
    calibration_scale: Tensor
    novelty_mean: Tensor
    novelty_std: Tensor
    state_error: Tensor  # the held-out MSE of the standardized state change
    relative_std: Tensor  # the dataset median of `compute_relative_std`
    is_counter: Tensor  # [state]; see `counters.find_counters`
    linear_coefficients: Tensor
    is_linear: Tensor
    is_jump: Tensor
    jump_indices: Tensor
    is_gaussian: Tensor  # the outcomes that are neither linear nor jumps

    def __init__(
        self,
        normalizer: Normalizer,
        structure: TargetStructure,
        learns_termination: bool,
        settings: DynamicsConfig,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        state_size, action_size = normalizer.state_size, normalizer.action_size
        self.outcome_size = state_size + 1
        self.learns_termination = learns_termination
        derived = {
            "jump_indices": structure.is_jump.nonzero()[:, 0],
            "is_gaussian": ~(structure.is_linear | structure.is_jump),
        }
        for name, value in (structure._asdict() | derived).items():
            self.register_buffer(name, value, persistent=False)
        self.has_linear_features, self.jump_count = bool(structure.is_linear.any()), len(self.jump_indices)
        assert settings.hidden_size is not None and settings.shortcut is not None, "see `resolve_model_settings`"
        hidden_sizes = [settings.hidden_size] * settings.num_layers
        layer_sizes = [state_size + action_size, *hidden_sizes, 2 * self.outcome_size + 1 + self.jump_count]
        self.net = EnsembleMLP(settings.ensemble_size, layer_sizes, "residual", dtype, settings.shortcut)
        for name in ("target_mean", "target_std", "outcome_min", "outcome_max"):
            self.register_buffer(name, torch.zeros(self.outcome_size))
        self.register_buffer("action_mask", normalizer.action_high > normalizer.action_low, persistent=False)
        self.has_set_points = normalizer.has_set_points
        output_indices = torch.tensor([state_size, 2 * self.outcome_size - 1, 2 * self.outcome_size])
        depends_on_set_points = torch.isin(torch.arange(layer_sizes[-1]), output_indices)
        self.register_buffer("depends_on_set_points", depends_on_set_points, persistent=False)
        self.register_buffer("is_set_point", normalizer.is_set_point, persistent=False)
        self.register_buffer("calibration_scale", torch.ones(self.outcome_size))
        self.register_buffer("novelty_mean", torch.zeros(()))
        self.register_buffer("novelty_std", torch.ones(()))
        self.register_buffer("state_error", torch.ones(()))
        self.register_buffer("relative_std", torch.ones(()))
        self.register_buffer("is_counter", torch.zeros(state_size, dtype=torch.bool))

    def fit_statistics(self, data: OfflineBuffer) -> None:
        """Set the outcome bounds, and the std and the mean of the network's targets; both are 0 for other outcomes."""
        targets = compute_targets(data, data.has_next_observation)
        std, mean = torch.std_mean(targets if len(targets) else pad(targets, (0, 0, 0, 1)), dim=0, correction=0)
        for index in self.jump_indices.tolist():
            changes = targets[:, index][targets[:, index] != 0]
            std[index], mean[index] = torch.std_mean(changes, correction=0)
        std[-1], mean[-1] = torch.std_mean(data.reward, correction=0)  # every row has a reward
        self.target_std, self.target_mean = std * ~self.is_linear, mean * ~self.is_linear
        self.outcome_min, self.outcome_max = compute_outcome_bounds(data, self.is_jump[:-1])

    def forward(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the standardized mean and log variance, [ensemble, batch, outcome], and the logits.

        The logits are [ensemble, batch, 1 + jump features], with that of termination first.
        """
        state = self.mask_counters(state)
        outputs = self.net(torch.cat([state, action * self.action_mask], -1))
        if self.has_set_points:
            plant_outputs = self.net(
                torch.cat([state.masked_fill(self.is_set_point, 0), action * self.action_mask], -1)
            )
            outputs = torch.where(self.depends_on_set_points, outputs, plant_outputs)
        mean, log_variance, logits = outputs.split([self.outcome_size, self.outcome_size, 1 + self.jump_count], -1)
        return mean.contiguous(), soft_clamp(log_variance.contiguous(), -12.0, 1.0), logits

    def mask_counters(self, state: Tensor) -> Tensor:
        return state.masked_fill(self.is_counter, 0)

    def standardize_targets(self, data: OfflineBuffer, indices: Tensor) -> Tensor:
        centered = compute_targets(data, indices) - self.target_mean
        return centered / torch.where(self.target_std > 0, self.target_std, torch.inf)

    def compute_loss(self, data: OfflineBuffer, indices: Tensor, beta: float) -> Tensor:
        """Return the mean beta-NLL, plus the cross-entropies of the logits, on `indices`, [batch] or [ensemble, batch].

        A row with no next observation contributes only its reward and its terminal flag.
        """
        mean, log_variance, logits = self(data.state[indices], data.action[indices])
        nll = compute_beta_nll(mean, log_variance, self.standardize_targets(data, indices), beta)
        state_nll = (nll * self.is_gaussian)[..., :-1].sum(-1)
        if self.jump_count:
            jump_logits = logits[..., 1:] + JUMP_LOGIT_OFFSET
            has_changed = (compute_targets(data, indices)[..., self.jump_indices] != 0).float().expand_as(jump_logits)
            cross_entropy = binary_cross_entropy_with_logits(jump_logits, has_changed, reduction="none")
            state_nll = state_nll + (cross_entropy + has_changed * nll[..., self.jump_indices]).sum(-1)
        loss = (state_nll * data.has_next_observation[indices] + nll[..., -1]).mean() / self.outcome_size
        if self.learns_termination:
            logit = logits[..., 0]
            loss = loss + binary_cross_entropy_with_logits(logit, data.terminal[indices].float().expand_as(logit))
        return loss

    def predict_transition(self, state: Tensor, action: Tensor) -> DynamicsPrediction:
        return self._build_prediction(state, action, *self(state, action))

    def predict_split_batch(self, state: Tensor, action: Tensor) -> DynamicsPrediction:
        """Predict the k-th of `ensemble_size` equal parts of the batch with member k alone.

        The result is that of an ensemble of one member, so its novelty is constant.
        """
        shape = self.net.ensemble_size, -1
        outputs = self(state.unflatten(0, shape), action.unflatten(0, shape))
        return self._build_prediction(state, action, *(output.flatten(0, 1)[None] for output in outputs))

    def _build_prediction(
        self, state: Tensor, action: Tensor, mean: Tensor, log_variance: Tensor, logits: Tensor
    ) -> DynamicsPrediction:
        ensemble_variance = ((mean - mean.mean(0)).square().mean(0) * self.is_gaussian).sum(-1) / self.is_gaussian.sum()
        std = (0.5 * log_variance).exp()
        offset, scale = pad(state, (0, 1)) + self.target_mean * self.is_gaussian, self.target_std * self.is_gaussian
        if self.has_linear_features:
            offset = offset + build_design_matrix(state, action) @ self.linear_coefficients
        jumps = None
        if self.jump_count:
            change, change_std = torch.addcmul(self.target_mean, mean, self.target_std), std * self.target_std
            probability = (logits[..., 1:] + JUMP_LOGIT_OFFSET).sigmoid()
            jumps = JumpPrediction(probability, change[..., self.jump_indices], change_std[..., self.jump_indices])
        return DynamicsPrediction(
            state,
            action,
            torch.addcmul(offset, mean, scale),
            std * (self.calibration_scale * scale),
            logits[..., 0].sigmoid().mean(0) if self.learns_termination else torch.zeros_like(ensemble_variance),
            ((ensemble_variance + 1e-12).log() - self.novelty_mean) / self.novelty_std,
            jumps,
        )

    def get_error_ratio(self) -> float:
        """Return the held-out RMSE of the state change over `REFERENCE_STATE_ERROR`, at most 1."""
        return min(float(self.state_error.sqrt()) / REFERENCE_STATE_ERROR, 1.0)

    def get_noise_std(self, calibrated_std: Tensor, noise: str) -> Tensor:
        """Return the std of the transition noise for the setting `rollout.noise`, given a prediction's std."""
        return calibrated_std if noise == "widened" else calibrated_std / self.calibration_scale

    def clip_outcome(self, outcome: Tensor, reward_margin: float = 0.0) -> tuple[Tensor, Tensor]:
        """Clip `outcome`, [..., outcome], to its bounds. Return the next state [..., state] and the reward [...].

        The reward may exceed its maximum by the fraction `reward_margin` of its range.
        """
        low, high = self.outcome_min, self.outcome_max
        if reward_margin:
            high = torch.cat([high[:-1], high[-1:] + reward_margin * (high[-1:] - low[-1:])])
        outcome = outcome.clamp(low, high)
        return outcome[..., :-1], outcome[..., -1]

    def get_termination_probability(
        self, data: OfflineBuffer, prediction: DynamicsPrediction, next_state: Tensor
    ) -> Tensor:
        """Return [batch]: the user's termination function, or else the task's rule, or else the learned probability."""
        if data.termination_function is not None:
            transition = prediction.state, prediction.action, next_state
            return (data.call_function(data.termination_function, "the termination function", *transition) != 0).float()
        return prediction.termination_probability if self.learns_termination else data.is_terminal(next_state).float()

    @torch.no_grad()
    def map_predictions(
        self, data: OfflineBuffer, function: Callable[[DynamicsPrediction], Tensor], stride: int = 1
    ) -> Tensor:
        """Return `function` of the prediction for every `stride`th row of `data`, concatenated along axis 0."""
        chunks = zip(data.state[::stride].split(CHUNK_SIZE), data.action[::stride].split(CHUNK_SIZE), strict=True)
        return torch.cat([function(self.predict_transition(state, action)) for state, action in chunks])

    def get_ensemble_std(self) -> float:
        """Return the std among the members' standardized means, as a geometric mean over the dataset."""
        return float((self.novelty_mean / 2).exp())

    def compute_prediction_std(self, data: OfflineBuffer) -> Tensor:
        """Return the std of the ensemble's mixture, [outcome], as an RMS over the dataset."""
        variances = self.map_predictions(data, lambda item: item.std.square().mean(0) + item.mean.var(0))
        return variances.mean(0).sqrt()

    def compute_novelty(self, data: OfflineBuffer, stride: int = 1) -> Tensor:
        return self.map_predictions(data, lambda prediction: prediction.novelty, stride)


def compute_relative_std(prediction: DynamicsPrediction) -> Tensor:
    """Return the std of the members' means over that of their noise, as an RMS over the noisy outcomes, [batch]."""
    noise_variance = prediction.std.square().mean(0)
    ratio = torch.where(noise_variance > 0, prediction.mean.var(0, correction=0) / noise_variance, 0)
    return (ratio.sum(-1) / noise_variance.count_nonzero(-1).clamp(min=1)).sqrt()


def compute_outcome_bounds(data: OfflineBuffer, is_jump: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum and the maximum of a sampled outcome, [outcome].

    Rewards and the jump features, `is_jump` [state], stay within the dataset's range.
    """
    next_states, low, high = data.next_state[data.has_next_observation], data.state_min, data.state_max
    margin = BOUND_MARGIN * (high - low) * ~is_jump
    min_saturated_rows = max(SATURATION_RATIO * len(next_states), 3)
    low = torch.where((next_states == low).sum(0) >= min_saturated_rows, low, low - margin)
    high = torch.where((next_states == high).sum(0) >= min_saturated_rows, high, high + margin)
    return torch.cat([low, data.reward.min()[None]]), torch.cat([high, data.reward.max()[None]])
