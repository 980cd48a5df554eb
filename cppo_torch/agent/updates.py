"""The SAC updates of one iteration, for one run or for a batch of runs with a leading run axis."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cppo_torch.agent.sac import ACTOR_METRICS, CRITIC_METRICS, LossFunction, SACAgent
from cppo_torch.nn.device import DeviceContext


class UpdateSchedule(NamedTuple):
    indices: range  # of the updates, counted from the start of the run
    first_actor_index: int
    actor_interval: int | None  # None updates the critics alone

    def updates_actor(self, index: int) -> bool:
        return self.actor_interval is not None and index >= self.first_actor_index and index % self.actor_interval == 0

    def count_losses(self) -> int:
        return len(self.indices) + sum(map(self.updates_actor, self.indices))


class UpdateRequest(NamedTuple):
    """An iteration's updates with the agent's own losses. It holds their random numbers, so they draw none."""

    agent: SACAgent
    context: DeviceContext
    schedule: UpdateSchedule
    batches: Tensor  # [updates, batch, packed]
    noise: Tensor  # [losses, batch, action], standard normal; with no columns for a discrete actor, which needs none

    def get_structure(self) -> tuple[Any, ...]:
        """Return everything about the updates that is not a tensor's value. A batch's requests must agree in it."""
        agent, settings = self.agent, self.agent.settings
        shapes = tuple((name, tensor.shape) for name, tensor in list_tensors(agent).items())
        options = settings.q_reduction, settings.averaging_power, settings.entropy_from_data, agent.behavior.has_anchor
        actor = type(agent.actor), repr(getattr(agent.actor, "previous_slice", None)), agent.actor.net.dtype
        return shapes, options, actor, self.batches.shape[1:]


class Updater:
    """Updates `agent` in place. Without a `critic_loss`, it updates the actor alone."""

    def __init__(
        self, agent: SACAgent, critic_loss: LossFunction | None, actor_loss: LossFunction, context: DeviceContext
    ) -> None:
        self.agent = agent
        self.update_actor = context.capture_graph(partial(agent.update_actor, context.compile_function(actor_loss)))
        self.update_critic: Callable[..., Tensor] | None = None
        if critic_loss is not None:
            update_critic = partial(agent.update_critic, context.compile_function(critic_loss))
            self.update_critic = context.capture_graph(update_critic)

    def run_updates(self, schedule: UpdateSchedule, batches: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        """Return the critics' mean metrics and the actor's last ones. Without `noise`, the losses draw their own."""
        noise_arguments = iter([()] * schedule.count_losses() if noise is None else zip(noise))
        critic_sums, actor_values = batches.new_zeros(*batches.shape[1:-2], len(CRITIC_METRICS)), None
        for index, batch in zip(schedule.indices, batches, strict=True):
            if self.update_critic:
                critic_sums += self.update_critic(batch, *next(noise_arguments))
                self.agent.critic_optimizer.update_preconditioner(index)
            if schedule.updates_actor(index):
                actor_values = self.update_actor(batch, *next(noise_arguments))
            if schedule.actor_interval is not None:
                self.agent.actor_optimizer.update_preconditioner(index)
        metrics = dict(zip(CRITIC_METRICS, (critic_sums / len(batches)).unbind(-1), strict=True))
        if actor_values is not None:  # a CUDA graph's next replay would overwrite them
            metrics |= zip(ACTOR_METRICS, actor_values.clone().unbind(-1), strict=True)
        return metrics


class BatchedUpdater:
    """Updates one stacked copy of `run_count` agents like `agent`, so other work can read the originals meanwhile.

    Every tensor of the copy has a leading run axis, except the optimizers' step counts, which the runs share.
    For a single run, the axis is omitted.
    """

    def __init__(self, agent: SACAgent, run_count: int, context: DeviceContext) -> None:
        self.agent, self.is_stacked = copy.deepcopy(agent), run_count > 1
        if self.is_stacked:
            for name, tensor in list_tensors(self.agent).items():
                if not name.endswith("step_count"):
                    tensor.data = torch.stack([tensor.data] * run_count)
        self.updater = Updater(self.agent, self.agent.compute_td_loss, self.agent.compute_actor_loss, context)

    def pair_tensors(self, agent: SACAgent, run_index: int) -> dict[str, tuple[Tensor, Tensor]]:
        """Return each tensor of `agent` by name, with the view of the copy that corresponds to it."""
        pairs = zip(list_tensors(agent).items(), list_tensors(self.agent).values(), strict=True)
        return {
            name: (own.data, stacked.data[run_index] if stacked.dim() > own.dim() else stacked.data)
            for (name, own), stacked in pairs
        }

    def read_agents(self, requests: Sequence[UpdateRequest]) -> None:
        for run_index, request in enumerate(requests):
            for own, stacked in self.pair_tensors(request.agent, run_index).values():
                stacked.copy_(own)

    def write_agent(self, request: UpdateRequest, run_index: int) -> None:
        """Copy back what `request` updated. If that is the critics alone, the actor may have changed meanwhile."""
        for name, (own, stacked) in self.pair_tensors(request.agent, run_index).items():
            if request.schedule.actor_interval is not None or name.startswith(("critic", "target_critic")):
                own.copy_(stacked)

    def run_updates(self, requests: Sequence[UpdateRequest]) -> list[dict[str, Tensor]]:
        """Update the copy, and return each run's metrics. The requests have one schedule."""
        if not self.is_stacked:
            return [self.updater.run_updates(*requests[0][2:])]
        batches = torch.stack([request.batches for request in requests], 1)
        noise = torch.stack([request.noise for request in requests], 1)
        metrics = self.updater.run_updates(requests[0].schedule, batches, noise)
        return [{name: values[index] for name, values in metrics.items()} for index in range(len(requests))]


def list_tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())
