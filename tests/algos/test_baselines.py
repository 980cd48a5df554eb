import itertools
import math
import statistics

import pytest
import torch
from helpers import toy
from helpers.updates import run_iteration
from torch.distributions import Normal

import cppo_torch as cppo
from cppo_torch.dynamics.sampling import ModelStep
from cppo_torch.replay.batch import TransitionBatch


def prepare_method(algorithm, **changes):
    """A method, a batch, and the model's prediction for it."""
    learner = toy.build_learner(algorithm, **changes)
    run_iteration(learner)
    batch = TransitionBatch.unpack(learner.sample_batches(1, 0)[0], 2)
    with torch.no_grad():
        return learner.method, batch, learner.parts.dynamics.predict_transition(batch.state, batch.action)


def test_mopo_penalty_matches_loop():
    method, _, prediction = prepare_method(cppo.MOPO(weight=3.0))
    data = method.parts.data
    units = [*data.normalizer.std.tolist(), data.rewards.unit]
    for row, penalty in enumerate(method.penalty(prediction).tolist()):
        norms = [math.hypot(*map(float.__mul__, member[row].tolist(), units, strict=True)) for member in prediction.std]
        assert penalty * data.rewards.unit == pytest.approx(3 * max(norms), rel=1e-4)


def test_penalty_is_subtracted_from_model_rewards():
    rewards = []
    for weight in (0.0, 3.0):
        learner = toy.build_learner(cppo.MOPO(weight=weight), rollout={"jitter": 0.0})
        steps = learner.generate_rollouts().transitions
        rewards.append(steps.reward)
    penalty = learner.method.penalty(learner.parts.dynamics.predict_transition(steps.state, steps.action))
    torch.testing.assert_close(rewards[0] - rewards[1], penalty)


def test_morel_halts_above_threshold():
    def compute_discrepancies(prediction):
        pairs = list(itertools.combinations(prediction.mean[..., :2].tolist(), 2))
        return [max(math.dist(one[row], two[row]) for one, two in pairs) for row in range(len(prediction.state))]

    method, _, prediction = prepare_method(cppo.MOReL(deviations=0.5, halt_cost=7.0))
    data, dynamics = method.parts.data, method.parts.dynamics
    logged = compute_discrepancies(dynamics.predict_transition(data.state, data.action))
    unknown = [
        value > statistics.mean(logged) + 0.5 * statistics.stdev(logged) for value in compute_discrepancies(prediction)
    ]
    assert method.halt(prediction).tolist() == unknown and 0 < sum(unknown) < len(unknown)
    assert (method.penalty(prediction) * data.rewards.unit).tolist() == pytest.approx([7 * flag for flag in unknown])


def test_combo_penalty_matches_loop():
    method, batch, _ = prepare_method(cppo.COMBO(weight=2.0, samples=3))
    proposals = actions, log_density = method.sample_proposals(batch.state)
    method.sample_proposals = lambda _: proposals
    critic, unit = method.parts.agent.critic, method.parts.data.rewards.unit

    members = range(critic.net.ensemble_size)

    def q(member, row, action):
        return unit * critic(batch.state[row, None], action[None])[member].item()

    soft_maxima = [
        math.log(statistics.mean(math.exp(q(member, row, actions[k, row]) - log_density[k, row]) for k in range(6)))
        for member in members
        for row in range(32)
    ]
    logged = [q(member, row, batch.action[row]) for member in members for row in range(method.offline_row_count)]
    assert method.compute_conservative_penalty(batch).item() == pytest.approx(
        statistics.mean(soft_maxima) - statistics.mean(logged), abs=1e-3
    )


def test_combo_proposal_densities_are_correct():
    method, batch, _ = prepare_method(cppo.COMBO())
    method.settings.samples = 20_000
    actions, log_density = method.sample_proposals(batch.state[:1])
    inside = actions[:, 0, 0].abs() < 0.5
    assert (inside * (-log_density[:, 0]).exp()).mean().item() == pytest.approx(1.0, rel=0.03)


def test_mobile_loss_matches_loop(monkeypatch):
    method, batch, prediction = prepare_method(cppo.MOBILE(weight=1.5, samples=2), sac={"n_step": 1})
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.ones_like(like))
    dynamics, agent = method.parts.dynamics, method.parts.agent
    errors = []
    for row in range(32):
        outcomes = dynamics.clip_outcome((prediction.mean + prediction.std)[:, row])[0]
        spread = statistics.stdev(agent.compute_state_value(state[None]).item() for state in outcomes)
        target = batch.reward[row] + batch.discount[row] * agent.compute_state_value(batch.next_state[row, None])[0]
        target = max(0, target.item() - 1.5 * spread * (row >= method.offline_row_count))
        errors += [(q - target) ** 2 for q in agent.critic(batch.state, batch.action)[:, row].tolist()]
    assert method.critic_loss(batch)[0].item() == pytest.approx(statistics.mean(errors), rel=2e-3)


def test_rambo_loss_matches_loop(monkeypatch):
    method, batch, prediction = prepare_method(cppo.RAMBO())
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.zeros_like(like))
    outcome = prediction.mean[0] + 0.5 * prediction.std[0]
    step = ModelStep(*method.parts.dynamics.clip_outcome(outcome), outcome)
    monkeypatch.setattr("cppo_torch.algos.rambo.sample_transition", lambda *_: step)
    dynamics, agent = method.parts.dynamics, method.parts.agent
    next_state, reward = dynamics.clip_outcome(outcome)
    advantage = (
        reward
        + agent.settings.gamma * agent.compute_state_value(next_state)
        - agent.target_critic(batch.state, batch.action).amin(0)
    )
    terms = []
    for row, weight in enumerate((advantage - advantage.mean()) / advantage.std()):
        distributions = map(Normal, prediction.mean[:, row], prediction.std[:, row], strict=True)
        terms.append(
            weight.item()
            * math.log(sum(distribution.log_prob(outcome[row]).sum().exp() for distribution in distributions))
        )
    assert method.compute_adversarial_loss(batch.state, batch.action).item() == pytest.approx(
        statistics.mean(terms), abs=1e-3
    )


def test_rambo_update_lowers_value():
    def compute_model_value(weight):
        learner = toy.build_learner(cppo.RAMBO(weight=weight, model_steps=60, rate=1e-3))
        data, dynamics, agent = learner.parts.data, learner.parts.dynamics, learner.parts.agent
        agent.compute_state_value = lambda state: 50 * state[:, 1]
        agent.target_critic.forward = lambda state, _: 45 * state[None, :, 1]
        learner.method.update_model(TransitionBatch(data.state, data.action, None, None, None))
        return dynamics.predict_transition(data.state, data.action).mean[..., 1].mean()

    assert compute_model_value(1.0) < compute_model_value(0.0) - 0.05


def test_bc_recovers_behavior_policy(tmp_path):
    arrays = toy.arrays()
    arrays["actions"] = 3 - 0.8 * arrays["observations"][:, :1].clip(-0.7, 0.7)
    sac = {"hidden_size": 32}
    result = cppo.train(cppo.BC(), cppo.load_dataset(arrays), tmp_path, **toy.tiny(steps=400, sac=sac))
    assert abs(cppo.load_policy(tmp_path)(arrays["observations"]) - arrays["actions"]).mean() < 0.04
    assert result["model_error"] is None


def test_bc_updates_soap_basis():
    learner = toy.build_learner(cppo.BC())
    for _ in range(3):
        run_iteration(learner)
    basis = learner.agent.actor_optimizer.preconditioners[1].basis[0]
    assert (basis - torch.eye(len(basis))).norm() > 1
