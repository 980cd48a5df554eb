import math

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.terminations import make_terminating_dataset

import cppo_torch as cppo
from cppo_torch.agent.rollouts import RolloutGenerator
from cppo_torch.agent.sac import SACAgent
from cppo_torch.algos.base import TrainingComponents


class ZeroActor:
    def sample_action(self, state):
        return torch.zeros(len(state), 1)


@torch.no_grad()
def sample_next_observation_std(learner):
    """Of each next observation, from one state under the action zero, and the action that the critic is told of."""
    steps, *_ = learner.rollouts.sample_step(torch.zeros(6000, 2), ZeroActor(), learner.method)
    return learner.parts.data.normalizer.denormalize_state(steps.next_state).std(0).numpy(), steps.action


def test_rollouts_reset_after_termination():
    learner = toy.build_learner(cppo.MLE(), rollout={"length": 40, "mean_episode_length": None})
    data = learner.data
    data.termination_rule = lambda observation: observation[..., 0] > 0.2
    steps = learner.generate_rollouts().transitions
    ended = data.is_terminal(steps.next_state)
    assert 50 < ended.sum() < len(ended) - 50
    assert (steps.discount[ended] == 0).all() and (steps.discount[~ended] == learner.settings.sac.gamma).all()
    next_states, logged = steps.state[40:], (steps.state[40:, None] == data.state).all(-1).any(-1)
    assert torch.equal(logged, ended[:-40])
    assert torch.equal(next_states[~logged], steps.next_state[:-40][~logged])


def test_bc_ignores_return_bias():
    arrays = toy.arrays(episodes=2, length=500)
    arrays["rewards"], arrays["actions"] = np.repeat([1.0, 0.0], 500), np.repeat([[0.5], [-0.5]], 500, 0)
    learner = toy.build_learner(cppo.BC(), cppo.load_dataset(arrays), rollout={"favour": 20.0})
    assert learner.parts.data.action[learner.rollouts.sample_start_indices(20_000)].mean().abs() < 0.03


@pytest.mark.parametrize("hide_jitter", [False, True])
@pytest.mark.parametrize("jitter", [0.0, 0.5])
def test_action_noise_reaches_model_and_buffer_unless_hidden(jitter, hide_jitter):
    learner = toy.build_learner(
        cppo.MLE(), model={"steps": 600}, rollout={"jitter": jitter, "hide_jitter": hide_jitter}
    )
    spread, action = sample_next_observation_std(learner)
    np.testing.assert_allclose(spread, np.hypot(toy.NOISE, 0.3 * jitter / math.sqrt(3)), rtol=0.15)
    assert action.std() == pytest.approx(0 if hide_jitter else jitter / math.sqrt(3), rel=0.1)


@pytest.mark.parametrize(("terminates", "gradient_steps", "jitter"), [(True, 3, 0.45), (True, 0, 0.3), (False, 3, 0.3)])
def test_default_action_noise_is_larger_with_model_gradients_and_terminations(terminates, gradient_steps, jitter):
    data = make_terminating_dataset() if terminates else toy.dataset()
    learner = toy.build_learner(cppo.MLE(), data, model={"steps": 3}, rollout={"gradient_steps": gradient_steps})
    noise = learner.rollouts.add_action_noise(torch.zeros(6000, 1))
    assert noise.std() == pytest.approx(jitter / math.sqrt(3), rel=0.05)


@pytest.mark.parametrize(("noise", "factor"), [("fitted", 1), ("widened", 3)])
def test_only_widened_noise_is_calibrated(noise, factor):
    learner = toy.build_learner(cppo.MLE(), model={"steps": 600}, rollout={"noise": noise, "jitter": 0.0})
    learner.parts.dynamics.calibration_scale.fill_(3)
    np.testing.assert_allclose(sample_next_observation_std(learner)[0], factor * toy.NOISE, rtol=0.15)


@pytest.mark.parametrize(("times", "expected"), [(0.0, 1), (0.5, 1), (2.0, 2), (100.0, math.sqrt(10))])
def test_mixing_reaches_target_std_and_preserves_mean(monkeypatch, times, expected):
    fit, settings, _ = toy.fit_dynamics(toy.dataset(), rollout={"jitter": 0.0})
    settings.rollout.spread = times * fit.dynamics.get_ensemble_std()
    agent, state = SACAgent(fit.data.normalizer, settings.sac, torch.float32), torch.zeros(30_000, 2)
    rollouts = RolloutGenerator(fit.data, fit.dynamics, agent.behavior, settings, return_bias=0)
    hooks = cppo.MLE().build(TrainingComponents(fit.data, fit.dynamics, agent, settings))
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    with torch.no_grad():
        members = fit.dynamics.predict_transition(state[:1], torch.zeros(1, 1)).mean[:, 0, :2]
        perturbation = rollouts.sample_perturbation(len(state))
        reached = rollouts.sample_step(state, ZeroActor(), hooks, perturbation)[0].next_state
    spread = members.std(0, correction=0)
    torch.testing.assert_close(reached.std(0), expected * spread, rtol=0.03, atol=0)
    assert ((reached.mean(0) - members.mean(0)).abs() < 0.1 * spread).all()


def test_start_ratio_of_resets_begin_an_episode():
    rollouts = toy.build_learner(cppo.MLE(), rollout={"start_ratio": 0.4, "favour": 0.0}).rollouts
    is_start = rollouts.sample_reset_rows(50_000) % 50 == 0
    assert is_start.float().mean() == pytest.approx(0.4 + 0.6 * (0.8 / 50 + 0.2 / 30), abs=0.01)


@pytest.mark.parametrize("extrapolate", [False, True])
def test_extrapolate_extends_rewards_and_states_beyond_logged_range(extrapolate):
    arrays = toy.arrays()
    data = cppo.load_dataset(arrays | {"rewards": arrays["observations"][:, 0]})
    settings = {"model": {"steps": 300}, "extrapolate": extrapolate}
    learner = toy.build_learner(cppo.CPPO(slope=0), data, **settings)
    state = torch.tensor([[float(learner.data.state_max[0]) + 1, 0.0]])
    with torch.no_grad():
        step, halt, _ = learner.rollouts.sample_step(state, ZeroActor(), learner.method)
    assert bool(step.reward > learner.data.reward.max()) == bool(halt < 0.5) == extrapolate
