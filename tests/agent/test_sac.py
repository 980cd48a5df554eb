import pytest
import torch
from helpers import toy
from helpers.updates import disable_noise, run_iteration, sample_batch

import cppo_torch as cppo
from cppo_torch.nn.normalization import MEAN_NORMALIZED_REWARD
from cppo_torch.replay.batch import TransitionBatch


def test_losses_are_invariant_to_batch_size(monkeypatch):
    learner = toy.build_learner(cppo.CPPO())
    rows = sample_batch(learner)
    disable_noise(monkeypatch)
    for loss in (learner.method.critic_loss, learner.method.actor_loss):
        torch.testing.assert_close(
            loss(TransitionBatch.unpack(rows.repeat(3, 1), 2))[0], loss(TransitionBatch.unpack(rows, 2))[0]
        )


def test_critic_converges_to_closed_form():
    """A constant reward r with constant halting p is worth r / (1 - gamma (1 - p)), where p = sqrt(xi) / 2."""
    arrays = toy.arrays()
    arrays["rewards"] = (torch.arange(1000) > 0).double().numpy()
    sac = {"gamma": 0.9, "critic_lr": 3e-3, "tau": 0.1}
    learner = toy.build_learner(
        cppo.CPPO(xi=0.04, slope=0.0, adversary="halt"), cppo.load_dataset(arrays), steps=400, sac=sac
    )
    value = [run_iteration(learner)["value"] for _ in range(20)][-1]
    assert value == pytest.approx(MEAN_NORMALIZED_REWARD / (1 - 0.9 * 0.9), rel=0.05)


def test_averaged_actor_is_weighted_mean():
    learner = toy.build_learner(cppo.MLE(), sac={"averaging_power": 1.0, "actor_lr": 0.01})
    rows, steps = learner.data.sample_batches(1, 32, learner.settings.sac, learner.method.logged_halt)[0], []
    for _ in range(9):
        learner.updater.update_actor(rows)
        steps.append(learner.agent.actor.net.flat_parameters.detach().clone())
    torch.testing.assert_close(
        learner.agent.averaged_actor.net.flat_parameters, sum(t * w for t, w in enumerate(steps, 1)) / 45
    )
