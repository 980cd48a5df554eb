"""Online evaluation: a policy's returns in a task's environment. They never affect training."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import batched, islice
from typing import Any

import numpy as np

from cppo_torch.data.dataset import Spec
from cppo_torch.policies.loader import PolicyAdapter
from cppo_torch.simulation.stepping import DEFAULT_STEP_LIMIT, generate_steps
from cppo_torch.tasks import find_task, make_env

NO_SCORE = dict.fromkeys(("score", "return_mean", "return_std", "length_mean", "returns"))
MAX_ENV_COUNT = 32


class EpisodeRewards(list[float]):
    """The rewards of one episode, in order."""

    terminated = False  # false if a step limit ended the episode


def can_evaluate(spec: Spec) -> bool:
    return spec.task is not None and find_task(spec.task).has_env


def run_episodes(
    get_actions: Callable[[np.ndarray], np.ndarray],
    spec: Spec,
    task: str,
    seeds: list[int],
    render: Callable[[Any], None] | None = None,
) -> list[EpisodeRewards]:
    """Return the rewards of one episode for each seed. The episodes run as one batch.

    `render` is called with the first environment before each step.
    """
    rewards = [EpisodeRewards() for _ in seeds]
    with ExitStack() as stack:
        options = {"render_mode": "rgb_array"} if render else {}
        envs = [stack.enter_context(make_env(task, **options)) for _ in seeds]

        def render_and_get_actions(inputs: np.ndarray) -> np.ndarray:
            if render:
                render(envs[0])
            return get_actions(inputs)

        steps = generate_steps(envs, seeds, render_and_get_actions, spec, autoreset=False)
        for step in islice(steps, find_task(task).step_limit or DEFAULT_STEP_LIMIT):
            for index in np.flatnonzero(step.active_mask):
                rewards[index].append(float(step.rewards[index]))
                rewards[index].terminated = bool(step.terminals[index])
    return rewards


def generate_episode_seeds(seed: int, episode_count: int) -> list[int]:
    return np.random.SeedSequence(seed).generate_state(episode_count).tolist()


def collect_episode_rewards(
    policy: PolicyAdapter, spec: Spec, task: str, episode_count: int, seed: int
) -> list[EpisodeRewards]:
    """Return the rewards of `episode_count` episodes, run in batches of at most `MAX_ENV_COUNT`."""
    get_actions = partial(policy.get_actions, spec=spec)
    batches = batched(generate_episode_seeds(seed, episode_count), MAX_ENV_COUNT, strict=False)
    return [rewards for seeds in batches for rewards in run_episodes(get_actions, spec, task, list(seeds))]


def summarize_episodes(rewards: Sequence[list[float]], task: str) -> dict[str, Any]:
    """Return the keys of `NO_SCORE` for episodes with these `rewards`."""
    returns = [sum(episode) for episode in rewards]
    return {
        "score": find_task(task).score(float(np.mean(returns))),
        "return_mean": float(np.mean(returns)),
        "return_std": float(np.std(returns)),
        "length_mean": float(np.mean([len(episode) for episode in rewards])),
        "returns": returns,
    }
