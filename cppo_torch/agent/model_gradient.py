"""Actor updates that backpropagate through short segments of the model's rollouts.

This is the stochastic value gradient (Heess et al., 2015) along persistent rollouts, as in SHAC (Xu et al., 2022).
"""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cppo_torch.agent.sac import ACTOR_METRICS, SACAgent
from cppo_torch.nn.actors import Actor
from cppo_torch.nn.worker_thread import WorkerThread
from cppo_torch.replay.batch import TransitionBatch
from cppo_torch.replay.returns import compute_lambda_returns

TRACE_DECAY = 0.9  # the lambda of the returns
MAX_GRADIENT_RATIO = 3.0  # of a state's gradient norm to the mean of its batch
ACTOR_LR_RATIO, TEMPERATURE_LR_RATIO = 3.0, 10.0  # to those of SAC, whose updates are more frequent and noisier


class RolloutSegment(NamedTuple):
    """Consecutive steps of parallel rollouts. Every tensor's first axes are [steps, batch]."""

    transitions: TransitionBatch
    is_reset: Tensor  # whether the rollout continues from a dataset state after this step
    probabilities: Tensor  # [steps, batch, 2], of halting and of termination


type SegmentLearner = Callable[[Callable[[Actor], RolloutSegment]], RolloutSegment]


class PendingUpdate(NamedTuple):
    gradient: Future[tuple[Tensor, ...]]
    loss: Tensor
    entropy: Tensor


class ModelGradientUpdater:
    """Takes one actor step for each segment.

    A step is applied one segment late, so that its backward pass can run in a second thread during the next forward
    pass. The delay is the same without that thread, so the result does not depend on timing.
    """

    def __init__(self, agent: SACAgent, uses_worker_thread: bool) -> None:
        self.agent, self.uses_worker_thread = agent, uses_worker_thread
        self.actor_copies: list[Actor] = []  # a pending backward pass needs the weights of its forward pass
        self.pending: PendingUpdate | None = None
        self.metrics: dict[str, Tensor] = {}

    def scale_learning_rates(self) -> None:
        """Call after each `set_learning_rates`."""
        self.agent.actor_optimizer.lr.mul_(ACTOR_LR_RATIO)
        self.agent.temperature_optimizer.lr.fill_(TEMPERATURE_LR_RATIO * self.agent.settings.initial_actor_lr)

    @contextmanager
    def open_pipeline(self) -> Iterator[SegmentLearner]:
        """Yield `learn_from_segment`. On exit, every update has been applied."""
        self.actor_copies = self.actor_copies or [copy.deepcopy(self.agent.actor) for _ in range(2)]
        with WorkerThread(self.uses_worker_thread) as worker:
            yield partial(self.learn_from_segment, worker)
            self._apply_pending_update()

    @torch.enable_grad()
    def learn_from_segment(self, worker: WorkerThread, generate: Callable[[Actor], RolloutSegment]) -> RolloutSegment:
        """Return the segment that `generate` makes with the current actor, and start the update from it."""
        self.actor_copies.reverse()
        actor = self.actor_copies[0]
        actor.net.flat_parameters.detach().copy_(self.agent.actor.net.flat_parameters.detach())
        segment = generate(actor)
        loss, entropy = compute_segment_loss(self.agent, actor, segment)
        gradient = worker.start_task(partial(torch.autograd.grad, loss, actor.net.flat_parameters))
        self._apply_pending_update()
        self.pending = PendingUpdate(gradient, loss.detach(), entropy)
        return segment

    def _apply_pending_update(self) -> None:
        if self.pending is None:
            return
        (gradient, loss, entropy), self.pending = self.pending, None
        self.agent.step_actor(gradient.result()[0], entropy)
        self.agent.actor_optimizer.update_covariances()
        self.metrics = dict(zip(ACTOR_METRICS, (loss, entropy), strict=True))


def compute_segment_loss(agent: SACAgent, actor: Actor, segment: RolloutSegment) -> tuple[Tensor, Tensor]:
    """Return SAC's actor loss with the lambda-return in place of the Q-value, and the entropy at the first step.

    A return begins at the first step and after each reset. It is scaled so that its gradient is that of one action.
    """
    (state, _, reward, discount, next_state), is_reset = segment.transitions, segment.is_reset
    next_value = agent.compute_state_value(next_state.flatten(0, 1), actor=actor).view_as(reward)
    returns = compute_lambda_returns(reward, discount, next_value, TRACE_DECAY * ~is_reset)
    weight_sum = (1 - TRACE_DECAY ** len(reward)) / (1 - TRACE_DECAY)
    value = (returns[0] + (returns[1:] * is_reset[:-1]).sum(0)).mean() / weight_sum
    first_state = state[0].detach()
    return agent.regularize_value(value, first_state, *actor(first_state))


def clip_state_gradient(gradient: Tensor) -> Tensor:
    """Limit the norm of each row of `gradient`, [batch, state]. A rollout near a contact can otherwise dominate."""
    norm = gradient.norm(dim=-1, keepdim=True)
    return gradient * (MAX_GRADIENT_RATIO * norm.mean() / (norm + 1e-12)).clamp(max=1)
