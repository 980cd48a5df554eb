"""Inputs for deterministic policy updates."""

import torch

from cppo_torch.training.scheduler import run_alone


def run_iteration(learner):
    return run_alone(learner.run_iteration())


def sample_batch(learner):
    run_iteration(learner)
    return learner.sample_batches(1, 0)[0]


def disable_noise(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.zeros_like(like))
