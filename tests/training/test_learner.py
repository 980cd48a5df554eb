import numpy as np
import pytest
import torch
from helpers import toy
from helpers.updates import run_iteration
from torch.utils._python_dispatch import TorchDispatchMode

import cppo_torch as cppo
from cppo_torch.nn.worker_thread import LoadMonitor

MODEL_BASED = (cppo.CPPO, cppo.MLE, cppo.MOPO, cppo.MOReL, cppo.COMBO, cppo.RAMBO, cppo.MOBILE)


class NoHostSync(TorchDispatchMode):
    """Fails on an operation whose result, or its shape, the host would have to wait for."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        by_mask = "index" in str(operation) and "torch.bool" in str([getattr(i, "dtype", 0) for i in _indices(args)])
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        assert not (by_mask or (waits and operation != torch.ops.aten.index.Tensor)), operation
        assert operation != torch.ops.aten.lift_fresh.default, "a copy from the host cannot be captured"
        return operation(*args, **(kwargs or {}))


def _indices(args):
    return args[1] if len(args) > 1 and isinstance(args[1], list) else []


def load_dataset_with_roles():
    arrays = toy.arrays()
    extra = np.repeat(np.random.default_rng(0).normal(size=(51, 3)), 20, 0)
    arrays["observations"] = np.hstack([arrays["observations"], extra[:1000]])
    arrays["next_observations"] = np.hstack([arrays["next_observations"], extra[1:1001]])
    limits = {"state_limits": {"observations[0]": (None, 1)}, "max_action_change": {"actions[0]": 1}}
    return cppo.load_dataset(arrays, history=2, set_points=[2], angles=[3], **limits)


def load_discrete_dataset():
    arrays = toy.arrays()
    arrays["actions"], arrays["terminals"] = (arrays["actions"] > 0).astype(int), arrays.pop("timeouts")
    return cppo.load_dataset(arrays, termination="failure")


CASES = {item.name: (item(), toy.dataset) for item in MODEL_BASED} | {
    "shift": (cppo.CPPO(adversary="halt+shift"), toy.dataset),
    "roles": (cppo.CPPO(), load_dataset_with_roles),
    "discrete": (cppo.CPPO(), load_discrete_dataset),
    "termination rule": (cppo.CPPO(), lambda: cppo.collect("hopper", 200)),
    "large": (cppo.CPPO(), lambda: toy.dataset(episodes=1001)),
}


@pytest.mark.parametrize(("algorithm", "load_data"), CASES.values(), ids=CASES)
def test_captured_steps_have_no_host_sync(algorithm, load_data, monkeypatch):
    monkeypatch.setattr(LoadMonitor, "has_second_core", lambda _: False)  # a dispatch mode sees one thread
    data = load_data()
    learner = toy.build_learner(algorithm, data, model={"steps": 30}, rollout={"start_ratio": 0.1, "drift": 1.0})
    run_iteration(learner)
    with NoHostSync():
        learner.collect_rollouts(0)
        if not data.spec.choices:
            learner.collect_rollouts(0, updates_actor=True)
        rows = learner.sample_batches(1, 0)[0]
        learner.updater.update_critic(rows)
        learner.updater.update_actor(rows)
        for waiting in (lambda: rows.sum().item(), lambda: rows[rows > 0], lambda: torch.tensor([1.0])):
            with pytest.raises(AssertionError):
                waiting()
