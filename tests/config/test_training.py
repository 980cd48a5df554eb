import pytest
import torch
from helpers import toy
from helpers.runs import train
from helpers.updates import run_iteration

import cppo_torch as cppo
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stpes": 5}, "unknown setting stpes; did you mean steps"),
        ({"sac": {"gama": 0.9}}, "sac.gama"),
        ({"steps": 2.5}, "steps=2.5 must be a valid integer"),
        ({"seed": True}, "seed=True"),
        ({"sac": {"gamma": 1}}, "sac.gamma=1 must be less than 1"),
        ({"precision": "half"}, "one of"),
        ({"device": "tpu"}, "not available"),
        ({"algorithm": cppo.CPPO(xi=float("nan"))}, "algo.xi"),
    ],
)
def test_invalid_setting_is_rejected_before_training(tmp_path, changes, message):
    with pytest.raises(cppo.InputError, match=message):
        train(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("group", ["model", "rollout", "sac"])
def test_former_key_error_names_current_key(group):
    config = getattr(TrainConfig(), group)
    for old_key, new_key in config.RENAMED_KEYS.items():
        assert hasattr(config, new_key)
        with pytest.raises(cppo.InputError, match=f"{group}.{old_key} is now {group}.{new_key}"):
            validate_config(TrainConfig, {group: {old_key: 1}})


def test_null_averaging_power_selects_last_actor():
    learner = toy.build_learner(cppo.MLE(), sac={"averaging_power": None})
    initial = learner.agent.actor.net.flat_parameters.clone()
    run_iteration(learner)
    assert not torch.equal(learner.agent.actor.net.flat_parameters, initial)
    assert torch.equal(learner.agent.averaged_actor.net.flat_parameters, learner.agent.actor.net.flat_parameters)
