"""CPPO: optimize the policy against the worst model within a squared-L1 radius of the MLE."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from cppo_torch.algos import CPPO
from cppo_torch.algos.base import Method, TrainingComponents
from cppo_torch.algos.cppo.adversaries import (
    Adversary,
    BlendAdversary,
    HaltingAdversary,
    MeanShiftAdversary,
    compute_joint_distance,
)
from cppo_torch.algos.cppo.logit import AdversaryLogit, LogitInputs
from cppo_torch.algos.cppo.radius import (
    build_quadrature,
    build_rank_bins,
    compute_default_radius,
    compute_default_risk,
    solve_logit_bias,
)
from cppo_torch.dynamics.ensemble import CHUNK_SIZE, DynamicsPrediction
from cppo_torch.replay.batch import TransitionBatch

BATCH_SIZE = 1024  # model transitions for each adversary update
MAX_RANKED_ROWS = 50_000  # above this, ranking every row in each iteration would cost more than the updates
BIAS_STEP_SIZE = 0.2
EPSILON = 1e-4  # a perturbation whose share of both gradients is below this keeps its bias
NEGLIGIBLE_LOGIT_GAP = 7.0  # a shift whose bias is this far below halting's has a thousandth of its magnitude
SHIFT_ADVERSARIES = {"shift": MeanShiftAdversary, "blend": BlendAdversary}


class CPPOMethod(Method):
    settings: CPPO
    novelty: Tensor  # of every dataset row
    quadrature_indices: Tensor  # the dataset rows that approximate the constraint
    quadrature_ranks: Tensor
    rank_edges: Tensor
    quadrature_weights: Tensor
    xi: Tensor
    log_multiplier: Tensor

    def __init__(self, parts: TrainingComponents, settings: CPPO) -> None:
        super().__init__(parts, settings)
        self.logit = AdversaryLogit(parts.data.normalizer, parts.dynamics.get_error_ratio(), settings)
        parts.agent.behavior.set_anchor(settings.anchor, parts.data.action_std)
        kinds = settings.adversary.split("+")
        self.halting_adversary = HaltingAdversary() if "halt" in kinds else None
        self.shift_adversary = SHIFT_ADVERSARIES[kinds[-1]]() if kinds[-1] in SHIFT_ADVERSARIES else None
        self.skips_shift = False
        self.register_buffer("novelty", torch.zeros(len(parts.data)))
        ranks, weights = build_quadrature(len(parts.data))
        self.register_buffer("quadrature_ranks", ranks, persistent=False)
        self.register_buffer("rank_edges", build_rank_bins(len(parts.data)), persistent=False)
        self.register_buffer("quadrature_indices", ranks.clone())
        self.register_buffer("quadrature_weights", weights)
        self.register_buffer("xi", torch.zeros((), dtype=torch.float64))
        self.register_buffer("log_multiplier", torch.zeros(()))

    @property
    def adversaries(self) -> list[Adversary]:
        return [adversary for adversary in (self.halting_adversary, self.shift_adversary) if adversary is not None]

    def get_model_inputs(self, forecast: DynamicsPrediction) -> LogitInputs:
        excess = self.parts.data.compute_range_excess(forecast.state, self.parts.settings.range_margin)
        prior = self.settings.slope * forecast.novelty + self.settings.range_slope * excess
        return LogitInputs(prior, forecast.state, forecast.action)

    def get_dataset_inputs(self, indices: Tensor) -> LogitInputs:
        prior = self.settings.slope * self.novelty[indices]  # the range excess of a dataset row is 0
        data = self.parts.data
        return LogitInputs(prior, data.state[indices], data.action[indices])

    @torch.no_grad()
    def compute_dataset_logits(self, indices: Tensor | None = None) -> Tensor:
        """Return the logits of the rows `indices`, in its shape. The default is every row."""
        indices = torch.arange(len(self.novelty), device=self.novelty.device) if indices is None else indices
        logits = [self.logit(self.get_dataset_inputs(chunk)) for chunk in indices.flatten().split(CHUNK_SIZE)]
        return torch.cat(logits).view(indices.shape)

    def compute_squared_distance(self, logit: Tensor) -> Tensor:
        return compute_joint_distance([adversary.compute_distance(logit) for adversary in self.adversaries]).square()

    def compute_constraint(self, quadrature_logits: Tensor) -> Tensor:
        return self.compute_squared_distance(quadrature_logits) @ self.quadrature_weights

    @torch.no_grad()
    def start(self) -> None:
        """Set the radius, and initialize the adversary on the constraint's boundary."""
        self.novelty.copy_(self.parts.dynamics.compute_novelty(self.parts.data))
        novelty = self.novelty.sort(descending=True).values[self.quadrature_ranks]
        risk = self.settings.risk or compute_default_risk(self.halting_adversary is not None, self.parts)
        self.xi.fill_(self.settings.xi or compute_default_radius(novelty, self.quadrature_weights, risk))
        self.project_onto_constraint()

    @cached_property
    def indices_by_novelty(self) -> Tensor:
        return self.novelty.argsort(descending=True, stable=True)

    def select_quadrature_rows(self) -> Tensor:
        """Return one row for each bin of ranks: by the current logit, or for a large dataset at random by novelty."""
        if len(self.novelty) <= MAX_RANKED_ROWS:
            return self.compute_dataset_logits().argsort(descending=True, stable=True)[self.quadrature_ranks]
        offsets = torch.randint_like(self.quadrature_ranks, 2**62) % self.rank_edges.diff()
        return self.indices_by_novelty[self.rank_edges[:-1] + offsets]

    @torch.no_grad()
    def project_onto_constraint(self) -> None:
        """Add one offset to all logit biases, so that the mean squared L1 distance on the dataset equals `xi`."""
        self.quadrature_indices.copy_(self.select_quadrature_rows())
        logits = self.compute_dataset_logits(self.quadrature_indices)
        offset = solve_logit_bias(lambda offset: self.compute_constraint(logits + offset), self.xi, logits.device)
        for adversary in self.adversaries:
            adversary.logit_bias.add_(offset)

    def start_iteration(self) -> None:
        """Skip a negligible shift in the rollouts, since its direction costs a backward pass at every step.

        It still takes part in `update_model`, so it can grow again. A CUDA graph cannot branch, and always computes it.
        """
        if self.halting_adversary and self.shift_adversary and not self.xi.is_cuda:
            gap = self.halting_adversary.logit_bias - self.shift_adversary.logit_bias
            self.skips_shift = bool(gap > NEGLIGIBLE_LOGIT_GAP)

    def halt(self, forecast: DynamicsPrediction) -> Tensor:
        if self.halting_adversary is None:
            return super().halt(forecast)
        return self.halting_adversary.compute_magnitude(self.logit(self.get_model_inputs(forecast)))

    def logged_halt(self, rows: Tensor) -> Tensor:
        if self.halting_adversary is None:
            return super().logged_halt(rows)
        return self.halting_adversary.compute_magnitude(self.compute_dataset_logits(rows))

    def outcome(self, forecast: DynamicsPrediction, mean: Tensor, std: Tensor) -> Tensor:
        if self.shift_adversary is not None and not self.skips_shift:
            _, gradient = self.compute_value_and_gradient(mean)
            with torch.no_grad():
                logit = self.logit(self.get_model_inputs(forecast))
                direction = self.shift_adversary.find_direction(forecast.mean, std, gradient)
                shift = self.shift_adversary.compute_shift_length(logit, direction)[:, None] * direction.unit_shift
            mean = mean + shift
        return super().outcome(forecast, mean, std)

    @torch.enable_grad()
    def compute_value_and_gradient(self, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """Return the discounted value of an outcome's next state, and the gradient of that plus the reward."""
        agent = self.parts.agent
        outcome = outcome.detach().requires_grad_()
        value = agent.settings.discount * agent.compute_state_value(outcome[:, :-1])
        return value.detach(), torch.autograd.grad((outcome[:, -1] + value).sum(), outcome)[0]

    def build_value_loss(self, forecast: DynamicsPrediction) -> Callable[[Tensor], Tensor]:
        """Return a function of the logits: the mean value that the adversary takes from the steps of `forecast`."""
        value, gradient = self.compute_value_and_gradient(forecast.mean.mean(0))
        std = self.parts.dynamics.get_noise_std(forecast.std.mean(0), self.parts.settings.rollout.noise)

        if self.shift_adversary is not None:
            direction = self.shift_adversary.find_direction(forecast.mean, std, gradient)
            unit_shift_loss = -(direction.unit_shift * gradient).sum(-1)

        def compute_value_loss(logit: Tensor) -> Tensor:
            loss = torch.zeros_like(value)
            if self.shift_adversary is not None:
                loss = self.shift_adversary.compute_shift_length(logit, direction) * unit_shift_loss
            if self.halting_adversary is not None:  # a step that halts has no next state to move
                loss = loss.lerp(value.clamp(min=0), self.halting_adversary.compute_magnitude(logit))
            return loss.mean()

        return compute_value_loss

    def compute_training_logits(self, inputs: LogitInputs) -> Tensor:
        """Return the logits of noisy `inputs`, with a gradient that is scaled up where the magnitude is small.

        Both terms' gradients vanish with the magnitude, so the adversary could not follow the policy to such a step.
        A factor that is common to both terms does not move the optimum.
        """
        logit = self.logit(inputs, add_noise=True)
        squared_distance = self.compute_squared_distance(logit.detach()).detach()
        scale = (self.xi / squared_distance).sqrt().clamp(1, self.settings.max_gradient_scale)
        return logit.detach() + scale * (logit - logit.detach())

    def update_model(self, visited: TransitionBatch) -> None:
        """Take gradient steps on `log(value_loss) - multiplier * log(constraint)`, then restore the constraint.

        At each step the multiplier is set so that the gradient along a common offset of the biases is zero.
        """
        indices = torch.randint(len(visited.state), (BATCH_SIZE,), device=visited.state.device)
        with torch.no_grad():
            forecast = self.parts.dynamics.predict_transition(visited.state[indices], visited.action[indices])
        compute_value_loss = self.build_value_loss(forecast)
        model_inputs, dataset_inputs = self.get_model_inputs(forecast), self.get_dataset_inputs(self.quadrature_indices)
        for step in range(self.settings.adversary_steps):
            log_value_loss = (compute_value_loss(self.compute_training_logits(model_inputs)) + 1e-30).log()
            log_constraint = self.compute_constraint(self.compute_training_logits(dataset_inputs)).log()
            gains, costs = map(self.compute_bias_gradients, (log_value_loss, log_constraint))
            self.log_multiplier.copy_((gains.sum() / costs.sum()).log())
            if self.logit.has_network:
                # Dividing by the gain keeps the step size when most of the value loss is saturated.
                self.logit.minimize_loss((self.log_multiplier.exp() * log_constraint - log_value_loss) / gains.sum())
            if step == self.settings.adversary_steps - 1:
                self.rebalance_biases(gains / gains.sum(), costs / costs.sum())
        self.project_onto_constraint()

    def compute_bias_gradients(self, objective: Tensor) -> Tensor:
        """Return the gradient of `objective` for each adversary's bias, [adversaries], which is positive."""
        biases = [adversary.logit_bias for adversary in self.adversaries]
        return torch.stack(torch.autograd.grad(objective, biases, retain_graph=True)).clamp(min=1e-8)

    @torch.no_grad()
    def rebalance_biases(self, gain_ratios: Tensor, cost_ratios: Tensor) -> None:
        """Move the radius toward the perturbation that takes more value for each unit of the constraint."""
        steps = BIAS_STEP_SIZE * ((gain_ratios + EPSILON) / (cost_ratios + EPSILON)).log()
        for adversary, step in zip(self.adversaries, steps, strict=True):
            adversary.logit_bias.add_(step)

    @torch.no_grad()
    def metrics(self) -> dict[str, float]:
        constraint = self.compute_constraint(self.compute_dataset_logits(self.quadrature_indices))
        return {"xi": float(self.xi), "constraint": float(constraint), "multiplier": float(self.log_multiplier.exp())}

    @torch.no_grad()
    def summary(self) -> dict[str, float]:
        return self.metrics() | {
            "constraint": float(self.compute_squared_distance(self.compute_dataset_logits()).mean())
        }
