import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.updates import run_iteration
from scipy import integrate, optimize, special, stats

import cppo_torch as cppo
from cppo_torch.algos import DEFAULT_SLOPE
from cppo_torch.algos.cppo.adversaries import (
    BlendAdversary,
    HaltingAdversary,
    MeanShiftAdversary,
    compute_joint_distance,
)
from cppo_torch.algos.cppo.logit import AdversaryLogit, LogitInputs
from cppo_torch.algos.cppo.radius import build_quadrature, compute_default_radius, compute_default_risk
from cppo_torch.dynamics.sampling import sample_transition
from cppo_torch.replay.batch import TransitionBatch

GRID = np.linspace(-25, 25, 1001)

POINTS = np.stack(np.meshgrid(GRID, GRID, indexing="ij"), -1)


def integrate_grid(values):
    return integrate.trapezoid(integrate.trapezoid(values, GRID), GRID)


def compute_density(means, stds):
    return np.mean([stats.norm.pdf(POINTS, mean, std).prod(-1) for mean, std in zip(means, stds, strict=True)], 0)


def compute_mean_shift(adversary, logit, *arguments):
    direction = adversary.find_direction(*arguments)
    return adversary.compute_shift_length(logit, direction)[:, None] * direction.unit_shift


def apply_shift(means, stds, novelty):
    """A shift adversary, and the members' means after it moved them."""
    shift = MeanShiftAdversary()
    moves = compute_mean_shift(shift, novelty.expand(len(means)), None, torch.tensor(stds), torch.tensor([[1.0, -2.0]]))
    return shift, means + moves.detach().numpy()


@pytest.mark.parametrize("novelty", [-4.0, -1.5, 0.5])
@pytest.mark.parametrize("names", ["halt", "shift", "halt+shift"])
def test_distance_matches_numerical_integration(names, novelty):
    means, stds, z = np.array([[0.5, -1.0]]), np.array([[1.0, 2.0]]), torch.tensor([novelty])
    halt, (shift, moved) = HaltingAdversary(), apply_shift(means, stds, z)
    p = halt.compute_magnitude(z).item() if "halt" in names else 0.0
    model = (1 - p) * compute_density(moved if "shift" in names else means, stds)
    integrated = (
        integrate_grid(abs(model - compute_density(means, stds))) + p
    )  # the failure state holds p, against the MLE's 0
    claimed = compute_joint_distance(
        [{"halt": halt, "shift": shift}[name].compute_distance(z) for name in names.split("+")]
    ).item()
    if names == "halt+shift":
        assert integrated <= claimed + 1e-4 and claimed < 1.5 * integrated
    else:
        assert claimed == pytest.approx(integrated, rel=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_shift_distance_bounds_mixture_distance(seed):
    rng = np.random.default_rng(seed)
    means, stds, z = rng.normal(size=(3, 2)), rng.uniform(0.5, 2, (3, 2)), torch.tensor([rng.uniform(-3, 0)])
    shift, moved = apply_shift(means, stds, z)
    integrated = integrate_grid(abs(compute_density(moved, stds) - compute_density(means, stds)))
    assert 0.3 * shift.compute_distance(z).item() < integrated <= shift.compute_distance(z).item()


def test_shift_is_steepest_descent():
    shift, z, std, gradient = MeanShiftAdversary(), torch.zeros(1), torch.rand(1, 4) + 0.1, torch.randn(1, 4)
    change = (compute_mean_shift(shift, z, None, std, gradient) * gradient).sum()
    others = shift.compute_mahalanobis_distance(z) * torch.nn.functional.normalize(torch.randn(2000, 4), dim=-1) * std
    assert change <= (others * gradient).sum(-1).min()


@pytest.mark.parametrize("logit", [-5.0, -2.0, 4.0])
def test_blend_descends_within_ensemble_span_and_distance(logit):
    blend, z, means = BlendAdversary(), torch.full((1,), logit), 0.3 * torch.randn(3, 1, 6)
    std, gradient = torch.rand(1, 6) + 0.5, torch.randn(1, 6)
    shift = compute_mean_shift(blend, z, means, std, gradient).detach()[0].numpy()
    deviations = (means - means.mean(0))[:, 0].numpy()
    weights = np.linalg.lstsq(deviations.T, shift, rcond=1e-5)[0]
    np.testing.assert_allclose(weights @ deviations, shift, atol=1e-6)
    assert shift @ gradient[0].numpy() < 0
    ensemble_stds = np.linalg.norm(weights) * math.sqrt(3)
    distance_ratio = np.linalg.norm(shift / std[0].numpy()) / blend.compute_mahalanobis_distance(z).item()
    assert max(distance_ratio, ensemble_stds / 3) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("rows", [10, 5000, 1_000_000])
def test_quadrature_approximates_mean(rows):
    novelty = torch.distributions.StudentT(4.0).sample((rows,)).sort(descending=True).values
    points, weights = build_quadrature(rows)
    assert len(points) <= 1500
    for level in (-12, -6, 0):
        exact = torch.sigmoid(1.5 * novelty + level).double().square().mean().item()
        assert torch.sigmoid(1.5 * novelty[points] + level).square() @ weights == pytest.approx(exact, rel=0.02)


def test_default_radius_matches_closed_form():
    """A small p is log-normal, so E (2p)^2 = 4 (E p)^2 exp(slope^2)."""
    novelty = 0.3 * torch.special.ndtri((torch.arange(200_000) + 0.5) / 200_000).flip(0)
    expected = 4 * 1e-4**2 * math.exp((0.3 * DEFAULT_SLOPE) ** 2)
    points, weights = build_quadrature(len(novelty))
    assert compute_default_radius(novelty[points], weights, risk=1e-4) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("names", "given", "risk"),
    [("halt", None, 0.005), ("halt+shift", None, 0.005), ("shift", None, 0.1), ("shift", 0.003, 0.003)],
)
def test_radius_matches_risk(names, given, risk):
    method = toy.build_learner(cppo.CPPO(adversary=names, risk=given), sac={"gamma": 0.9}).method
    method.parts.dynamics.relative_std.fill_(1.0)
    method.start()
    logits = DEFAULT_SLOPE * method.novelty.double().numpy()
    level = optimize.brentq(lambda level: special.expit(logits + level).mean() - risk, -50, 50)
    assert method.xi.item() == pytest.approx(np.square(2 * special.expit(logits + level)).mean(), rel=0.01)


@pytest.mark.parametrize("xi", [1e-6, 1e-3, 0.3])
@pytest.mark.parametrize("names", ["halt", "shift", "halt+blend"])
def test_update_restores_constraint(names, xi):
    learner = toy.build_learner(cppo.CPPO(xi=xi, adversary=names), steps=400)
    method = learner.method
    with torch.no_grad():
        for adversary in method.adversaries:
            adversary.logit_bias += 2
    assert method.summary()["constraint"] > 2 * xi
    multipliers = {run_iteration(learner)["multiplier"] for _ in range(3)}
    assert method.summary()["constraint"] == pytest.approx(xi, rel=0.02)
    assert len(multipliers) == 3


def test_multiplier_matches_closed_form():
    """It equals d log(value loss) / d log(xi), which is 1/2 while p is small and the value loss is linear in it."""
    learner = toy.build_learner(cppo.CPPO(xi=1e-8, adversary="halt", slope=0.5))
    data = learner.data
    learner.method.update_model(TransitionBatch(data.state, -data.action, None, None, None))
    assert learner.method.metrics()["multiplier"] == pytest.approx(0.5, rel=0.02)


def compute_halt_probability(learner, state, action):
    with torch.no_grad():
        return learner.method.halt(learner.parts.dynamics.predict_transition(state, action))


@pytest.mark.parametrize("sign", [-1, 1])
def test_adversary_moves_to_the_actions_of_the_policy(sign):
    learner = toy.build_learner(cppo.CPPO(slope=0.0))  # novelty would saturate the network at both actions
    state, taken = learner.data.state, torch.full_like(learner.data.action, 0.7 * sign)
    for _ in range(5):
        learner.method.update_model(TransitionBatch(state, taken, None, None, None))
    at_policy, opposite = (compute_halt_probability(learner, state, action).median() for action in (taken, -taken))
    assert at_policy > 3 * opposite


def test_state_beyond_dataset_range_halts():
    learner = toy.build_learner(cppo.CPPO(slope=0.0))
    edge = torch.tensor([[learner.data.state[:, 0].max(), 0.0]])
    action = torch.zeros(1, 1)
    assert compute_halt_probability(learner, edge, action) < 0.01
    assert compute_halt_probability(learner, edge + torch.tensor([1.0, 0]), action) > 0.99


@pytest.mark.parametrize(
    ("state_rmse", "relative_std", "ratio"),
    [(0.1, 0.4, 1), (0.01, 0.4, 0.5), (0, 0.4, 3e-3), (0.5, 0.05, 0.008), (0.5, 0, 3e-3)],
)
def test_default_risk_follows_model_error(state_rmse, relative_std, ratio):
    learner = toy.build_learner(cppo.CPPO(adversary="halt"), model={"steps": 3})
    learner.parts.dynamics.state_error.fill_(state_rmse**2)
    learner.parts.dynamics.relative_std.fill_(relative_std)
    learner.method.start()
    risk = learner.method.logged_halt(torch.arange(len(learner.data))).mean().item()
    assert risk == pytest.approx(ratio * 0.05 * (1 - 0.99), rel=0.02)


@pytest.mark.parametrize(
    ("extrapolate", "terminates", "ratio"), [(True, True, 0.16), (True, False, 3e-3), (False, True, 1)]
)
def test_extrapolate_lowers_default_risk_less_with_terminations(extrapolate, terminates, ratio):
    learner = toy.build_learner(cppo.CPPO(), model={"steps": 3}, extrapolate=extrapolate)
    learner.parts.dynamics.state_error.fill_(1)
    learner.parts.dynamics.relative_std.fill_(1)
    learner.data.terminal.fill_(False)[-1] = terminates
    assert compute_default_risk(True, learner.parts) == pytest.approx(ratio * 0.05 * (1 - 0.99))


def test_anchor_applies_only_to_actions_without_excitation():
    arrays = toy.arrays()
    feedback = arrays | {"actions": np.tanh(arrays["observations"][:, :1])}
    penalties = []
    for values in (arrays, feedback):
        learner = toy.build_learner(cppo.CPPO(anchor=1.0), cppo.load_dataset(values), steps=1200)
        state = learner.data.state
        action = learner.agent.behavior.actor.get_mean_action(state) + 0.1 * learner.data.action_std
        penalties.append(learner.agent.behavior.compute_anchor_penalty(state, action).item())
    assert penalties[0] < 1e-4 and penalties[1] == pytest.approx((0.1 / 0.05) ** 2, rel=1e-3)


def test_summary_constraint_is_dataset_mean():
    learner = toy.build_learner(cppo.CPPO(adversary="halt"))
    run_iteration(learner)
    data, dynamics = learner.parts.data, learner.parts.dynamics
    rows = zip(data.state.split(1), data.action.split(1), strict=True)
    halts = [learner.method.halt(dynamics.predict_transition(state, action)).item() for state, action in rows]
    assert learner.method.summary()["constraint"] == pytest.approx(np.mean(np.square(2 * np.array(halts))), rel=1e-3)


@pytest.mark.parametrize("names", ["halt", "shift"])
def test_adversary_lowers_value(names):
    def compute_final_value(algorithm):
        learner = toy.build_learner(algorithm, steps=600, sac={"gamma": 0.8, "critic_lr": 5e-3, "tau": 0.1})
        return [run_iteration(learner)["value"] for _ in range(30)][-1]

    assert compute_final_value(cppo.CPPO(xi=1.0, adversary=names, slope=0.0)) < 0.97 * compute_final_value(cppo.MLE())


@pytest.mark.parametrize("noise", ["fitted", "widened"])
def test_optimized_shift_matches_applied_shift(monkeypatch, noise):
    """For a linear value, the value loss in the objective equals the decrease in the sampled outcomes' value."""
    learner = toy.build_learner(cppo.CPPO(adversary="shift", slope=0.0, xi=0.1), rollout={"noise": noise})
    method, dynamics, data = learner.method, learner.parts.dynamics, learner.data
    dynamics.calibration_scale.fill_(3)
    learner.agent.compute_state_value = lambda state: state.sum(-1)
    optimized = method.build_value_loss(dynamics.predict_transition(data.state, data.action))(torch.zeros(len(data)))

    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    prediction = dynamics.predict_transition(data.state, data.action)
    shifted = sample_transition(dynamics, prediction, noise=noise, sample_outcome=partial(method.outcome, prediction))
    decrease = sample_transition(dynamics, prediction).outcome - shifted.outcome
    assert optimized.item() == pytest.approx((decrease @ torch.tensor([0.99, 0.99, 1])).mean().item(), rel=0.1)


@pytest.mark.parametrize("names", ["halt+blend", "halt+shift"])
def test_value_loss_counts_a_shift_only_where_the_step_does_not_halt(names):
    learner = toy.build_learner(cppo.CPPO(adversary=names, slope=0.0))
    method, data = learner.method, learner.data
    learner.agent.compute_state_value = lambda state: 20 + state.sum(-1)
    prediction = learner.parts.dynamics.predict_transition(data.state, data.action)
    compute_loss = partial(method.build_value_loss(prediction), torch.zeros(len(data)))

    @torch.no_grad()
    def compute_biased_loss(halt_bias, shift_bias):
        method.halting_adversary.logit_bias.fill_(halt_bias)
        method.shift_adversary.logit_bias.fill_(shift_bias)
        return compute_loss().item()

    value, shift_loss = compute_biased_loss(50, -50), compute_biased_loss(-50, 0)
    assert value == pytest.approx(0.99 * 20, rel=0.02) and shift_loss > 0.01
    assert compute_biased_loss(50, 0) == pytest.approx(value, abs=1e-4)
    assert compute_biased_loss(0, 0) == pytest.approx((value + shift_loss) / 2, abs=1e-4)


def test_sampled_quadrature_of_a_large_dataset_meets_the_constraint(monkeypatch):
    monkeypatch.setattr("cppo_torch.algos.cppo.method.MAX_RANKED_ROWS", 0)
    learner = toy.build_learner(cppo.CPPO(), toy.dataset(episodes=200))
    run_iteration(learner)
    summary = learner.method.summary()
    assert len(learner.method.quadrature_indices) < len(learner.data) / 10
    assert summary["constraint"] == pytest.approx(summary["xi"], rel=0.2)


@pytest.mark.parametrize(
    ("input_size", "error_ratio", "adapts", "expected"),
    [
        (8, 1.0, True, 4),
        (12, 1.0, True, 2.177324),
        (500, 1.0, True, 1.76),
        (2, 1.0, True, 8),
        (8, 0.4, True, 1.6),
        (500, 0.0, True, 0.8),
        (500, 0.0, False, 4),
    ],
)
def test_logit_bound_falls_with_input_size_and_model_error(input_size, error_ratio, adapts, expected):
    normalizer = SimpleNamespace(state_size=input_size - 1, action_size=1, discrete=False)
    logit = AdversaryLogit(normalizer, error_ratio, cppo.CPPO(adapt_max_logit=adapts))
    logit.net.get_output_layer()[1].fill_(1e6)
    inputs = LogitInputs(torch.zeros(1), torch.zeros(1, input_size - 1), torch.zeros(1, 1))
    assert logit(inputs).item() == pytest.approx(expected)


@pytest.mark.parametrize("discrete", [False, True])
def test_input_noise_leaves_one_hot_actions_unchanged(discrete):
    logit = AdversaryLogit(SimpleNamespace(state_size=2, action_size=3, discrete=discrete), 1.0, cppo.CPPO())
    features = []
    logit.net.register_forward_pre_hook(lambda _, inputs: features.extend(inputs))
    logit(LogitInputs(torch.zeros(4000), torch.zeros(4000, 2), torch.zeros(4000, 3)), add_noise=True)
    np.testing.assert_allclose(features[0].std(0), [0.5] * 2 + [0 if discrete else 0.5] * 3, rtol=0.05)
