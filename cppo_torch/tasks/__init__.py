"""Tasks: how an episode ends, how a return is scored, and the environment that measures it."""

from cppo_torch.tasks.registry import find_task, make_env
from cppo_torch.tasks.task import Task

__all__ = ["Task", "find_task", "make_env"]
