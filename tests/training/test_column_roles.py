import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import assert_same_run, call_before_checkpoint, raise_memory_error, train

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.nn.normalization import Normalizer
from cppo_torch.reporting.dataset_advice import format_advice
from cppo_torch.suite import PLANTS

pytestmark = pytest.mark.usefixtures("skip_training_curves")

ROLES = {"set_points": [2], "exogenous": [3], "periodic": {3: 24}}


def build_arrays():
    """The toy system, with a set point that jumps and a clock."""
    arrays = toy.arrays()
    set_points = np.random.default_rng(1).uniform(-1, 1, 60).repeat(17)[:1001]
    columns = np.column_stack([set_points, np.arange(1001) % 24])
    return arrays | {
        "observations": np.hstack([arrays["observations"], columns[:-1]]),
        "next_observations": np.hstack([arrays["next_observations"], columns[1:]]),
        "rewards": -np.abs(arrays["observations"][:, 0] - set_points[:-1]),
    }


def test_set_points_affect_only_the_reward():
    fit, *_ = toy.fit_dynamics(cppo.load_dataset(build_arrays(), history=2, **ROLES), model={"steps": 10})
    state, action = fit.data.state[:20], fit.data.action[:20]
    moved = state + torch.isin(torch.arange(state.shape[1]), torch.tensor([2, 7]))
    first, second = (fit.dynamics.predict_transition(states, action).mean for states in (state, moved))
    assert torch.equal(first[..., [0, 1, 4, 5, 6]], second[..., [0, 1, 4, 5, 6]])
    assert not torch.allclose(first[..., -1], second[..., -1])


def test_rollouts_replay_logged_exogenous_transitions():
    arrays = build_arrays()
    learner = toy.build_learner(cppo.MLE(), cppo.load_dataset(arrays, **ROLES), model={"steps": 10})
    logged = np.hstack([arrays["observations"][:, 2:], arrays["next_observations"][:, 2:]])
    for iteration in range(2):
        steps = learner.collect_rollouts(iteration).transitions
        pairs = np.hstack(
            [learner.data.normalizer.denormalize_state(s)[:, 2:] for s in (steps.state, steps.next_state)]
        )
        assert np.abs(pairs[:, None] - logged).max(-1).min(-1).max() < 1e-4
        assert np.abs(pairs[:, 0] - pairs[:, 2]).max() > 0.1


def test_periodic_column_wraps():
    data = cppo.load_dataset(build_arrays(), **ROLES)
    normalizer = Normalizer(data.spec)
    normalizer.fit(torch.tensor(data.observations))
    states = normalizer.normalize_observation(torch.tensor([[0, 0, 0, hour] for hour in (23.0, 0.0, 1.0, 24.0)]))
    torch.testing.assert_close(states[1], states[3])
    assert torch.dist(states[0], states[1]).item() == pytest.approx(torch.dist(states[1], states[2]).item(), rel=0.05)


def test_resampling_interpolates_across_the_wrap():
    import polars as pl

    times = np.arange(50.0)
    frame = pl.DataFrame({"t": times, "hour": (times + 0.25) % 24, "u": np.sin(times), "r": times * 0})
    columns = {"observations": ["hour"], "actions": ["u"], "reward": "r", "time": "t"}
    data = cppo.load_dataset(frame, columns=columns, period=2.35, periodic={"hour": 24})
    np.testing.assert_allclose(data.observations[:, 0] % 24, (2.35 * np.arange(len(data)) + 0.25) % 24, atol=1e-4)


def test_resume_with_roles_is_bit_identical(tmp_path, monkeypatch):
    np.savez(tmp_path / "log.npz", **build_arrays())
    arguments = toy.overrides(data=tmp_path / "log.npz", out=tmp_path / "command")
    assert cli.main(["train", "set_points=[2]", "exogenous=[3]", "periodic={3:24}", *arguments]) == 0
    call_before_checkpoint(monkeypatch, 4, raise_memory_error)
    with pytest.raises(MemoryError):
        train(tmp_path / "python", data=cppo.load_dataset(build_arrays(), **ROLES), checkpoint_seconds=0)
    assert cppo.resume(tmp_path / "python")["pessimistic_value"] is not None
    assert_same_run(tmp_path / "command", tmp_path / "python")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set_points": ["price"]}, "'price' in set_points="),
        ({"set_points": [2], "exogenous": [2]}, "both"),
        ({"periodic": [3]}, "must map"),
        ({"periodic": {3: 0}}, "greater than 0"),
    ],
)
def test_invalid_role_is_rejected(options, message):
    with pytest.raises(cppo.InputError, match=message):
        cppo.load_dataset(build_arrays(), **options)


def test_inspect_suggests_roles_and_reports_low_excitation():
    tank, kiln = (PLANTS[name].generate_log() for name in ("tank", "kiln"))
    advice = format_advice(cppo.load_dataset(tank))
    assert advice["suggested roles"] == "set_points=[4,5]" and "actions[0]" in advice["excitation"]
    assert format_advice(cppo.load_dataset(tank, set_points=[4, 5])) == {}
    assert format_advice(cppo.load_dataset(kiln, history=6))["suggested roles"] == "exogenous=[1]"
    assert format_advice(cppo.load_dataset(build_arrays())) == {"suggested roles": "exogenous=[2,3] 'periodic={3:24}'"}
