import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import assert_same_run, call_before_checkpoint, raise_memory_error, train

import cppo_torch as cppo
from cppo_torch.agent import model_gradient, rollouts
from cppo_torch.agent.model_gradient import TRACE_DECAY, clip_state_gradient, compute_segment_loss
from cppo_torch.dynamics.sampling import NO_PERTURBATION
from cppo_torch.nn.worker_thread import LoadMonitor
from cppo_torch.replay.returns import compute_lambda_returns

ROLLOUT = {"gradient_steps": 4, "start_ratio": 0.1}


@pytest.mark.parametrize("seed", range(3))
def test_lambda_return_is_weighted_mean_of_n_step_returns(seed):
    reward, discount, value = np.random.default_rng(seed).uniform(size=(3, 5))
    n_step_returns = [
        sum(discount[:t].prod() * reward[t] for t in range(n)) + discount[:n].prod() * value[n - 1] for n in range(1, 6)
    ]
    weights = [0.3 * 0.7**n for n in range(4)] + [0.7**4]
    columns = (torch.tensor(item)[:, None] for item in (reward, discount, value, np.full(5, 0.7)))
    assert float(compute_lambda_returns(*columns)[0]) == pytest.approx(np.dot(weights, n_step_returns))


def test_gradient_matches_finite_difference(monkeypatch):
    monkeypatch.setattr(rollouts, "clip_state_gradient", lambda gradient: gradient)
    settings = ROLLOUT | {"mean_episode_length": None}
    learner = toy.build_learner(cppo.CPPO(adversary="halt", risk=1e-3), rollout=settings)
    actor, generator = learner.agent.actor, learner.rollouts
    parameters, reset_rows = actor.net.flat_parameters, generator.sample_reset_rows(4, 200)

    def compute_loss():
        torch.manual_seed(0)
        states, rows = learner.data.state[:200].clone(), torch.arange(200)
        segment = generator._generate_segment(states, rows, reset_rows, learner.method, NO_PERTURBATION, actor)
        return compute_segment_loss(learner.agent, actor, segment)[0]

    (gradient,) = torch.autograd.grad(compute_loss(), parameters)
    initial, losses = parameters.detach().clone(), []
    for sign in (1, -1):
        parameters.detach().copy_(initial + sign * 1e-2 * gradient / gradient.norm())
        losses.append(float(compute_loss().detach()))
    assert (losses[0] - losses[1]) / 2e-2 == pytest.approx(float(gradient.norm()), rel=0.05)


def test_reset_ends_one_return_and_begins_another(monkeypatch):
    learner = toy.build_learner(cppo.MLE())
    agent, state = learner.agent, torch.zeros(3, 1, 2)
    monkeypatch.setattr(agent, "regularize_value", lambda value, *_: value)
    monkeypatch.setattr(agent.target_critic, "forward", lambda *_: torch.tensor([[10.0, 20.0, 30.0]]))
    steps = model_gradient.TransitionBatch(state, state, torch.ones(3, 1), torch.full((3, 1), 0.5), state)
    segment = model_gradient.RolloutSegment(steps, torch.tensor([[True], [False], [False]]), None)
    second_return = 1 + 0.5 * ((1 - TRACE_DECAY) * 20 + TRACE_DECAY * (1 + 0.5 * 30))
    expected = (1 + 0.5 * 10 + second_return) / (1 + TRACE_DECAY + TRACE_DECAY**2)
    assert float(compute_segment_loss(agent, agent.actor, segment)) == pytest.approx(expected)


def test_only_outlying_state_gradient_is_clipped():
    gradient = torch.tensor([[3.0, 4.0]] * 9 + [[0.0, 155.0]])
    torch.testing.assert_close(clip_state_gradient(gradient), torch.tensor([[3.0, 4.0]] * 9 + [[0.0, 60.0]]))


def test_policy_approaches_closed_form_optimum(tmp_path):
    """The best action takes `0.9 x + 0.3 a` to 0.5, within [-1, 1]. The clone, whose action is 0, is 0.77 away."""
    settings = {"steps": 500, "rollout": ROLLOUT, "model": {"steps": 500}, "sac": {"actor_lr": 3e-3}}
    train(tmp_path, cppo.MLE(), verdict=False, **settings)
    position = np.linspace(-0.3, 0.7, 11)
    actions = cppo.load_policy(tmp_path)(np.stack([position, -position], 1)).ravel()
    assert np.abs(actions - np.clip((0.5 - 0.9 * position) / 0.3, -1, 1)).mean() < 0.3


def test_resumed_threaded_run_is_identical_to_serial_run(tmp_path, monkeypatch):
    settings = {"rollout": ROLLOUT, "steps": 100, "checkpoint_seconds": 0, "model": {"cache": False}, "verdict": False}
    monkeypatch.setattr(LoadMonitor, "has_second_core", lambda _: False)
    train(tmp_path / "serial", **settings)
    monkeypatch.setattr(LoadMonitor, "has_second_core", lambda _: True)
    call_before_checkpoint(monkeypatch, 7, raise_memory_error)
    with pytest.raises(MemoryError):
        train(tmp_path / "threaded", **settings)
    assert 0 < int(max((tmp_path / "threaded").glob("checkpoint*")).stem.split("-")[1]) < 100
    cppo.resume(tmp_path / "threaded")
    assert_same_run(tmp_path / "serial", tmp_path / "threaded")
