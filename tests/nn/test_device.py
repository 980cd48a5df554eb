from functools import partial

import pytest
import torch
from helpers import toy
from helpers.updates import disable_noise, sample_batch

import cppo_torch as cppo
from cppo_torch.algos import ALGORITHMS
from cppo_torch.config.training import TrainConfig
from cppo_torch.nn.cuda_graphs import CudaGraphStep
from cppo_torch.nn.device import DeviceContext


def assert_updates_match_eager(monkeypatch, **settings):
    """Six updates from one starting point, with the actor's noise removed, since each path draws its run_evaluator."""
    start = toy.build_learner(cppo.CPPO())
    rows = sample_batch(start)
    disable_noise(monkeypatch)
    moved = []
    for changes in ({}, settings):
        learner = toy.build_learner(cppo.CPPO(), **changes)
        learner.agent.load_state_dict(start.agent.state_dict())
        for _ in range(6):
            learner.updater.update_critic(rows.to(learner.parts.data.device))
            learner.updater.update_actor(rows.to(learner.parts.data.device))
        moved.append(
            torch.cat([learner.agent.actor.net.flat_parameters, learner.agent.critic.net.flat_parameters]).cpu()
        )
    before = torch.cat([start.agent.actor.net.flat_parameters, start.agent.critic.net.flat_parameters])
    assert (moved[1] - moved[0]).norm() < 0.01 * (moved[0] - before).norm()
    return learner


cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_compiled_updates_match_eager(monkeypatch):
    if not DeviceContext.from_config(TrainConfig(compile=True, device="cpu")).compiled:
        pytest.skip("needs a C++ compiler")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, fullgraph=True))
    monkeypatch.setattr(toy.DynamicsTrainer, "run_steps", lambda fit: fit.step_count.fill_(fit.total_steps))
    assert_updates_match_eager(monkeypatch, compile=True)


def test_compile_without_compiler_runs_eagerly(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    result = cppo.train(cppo.CPPO(), toy.dataset(), tmp_path / "run", **toy.tiny(compile=True))
    assert result["updates"] == 60


@cuda
def test_cuda_graph_updates_match_cpu(monkeypatch):
    learner = assert_updates_match_eager(monkeypatch, device="cuda")
    assert isinstance(learner.updater.update_critic, CudaGraphStep) and learner.updater.update_critic.call_count == 6


@cuda
@pytest.mark.parametrize("name", ["cppo", "mle", "bc", "mopo", "morel", "combo", "rambo", "mobile"])
def test_run_finishes_on_cuda(tmp_path, name):
    result = cppo.train(ALGORITHMS[name](), toy.dataset(), tmp_path, **toy.tiny(device="cuda", steps=160))
    assert name == "bc" or result["failure_value"] < result["pessimistic_value"] < result["mle_value"]
    assert cppo.load_policy(tmp_path)([0.0, 0.0]).shape == (1,)


@cuda
def test_model_gradient_is_captured_on_cuda(tmp_path):
    settings = toy.tiny(device="cuda", steps=400, rollout={"gradient_steps": 4}, select=False)
    assert cppo.train(cppo.CPPO(), toy.dataset(), tmp_path, **settings)["better"]


@cuda
def test_discrete_actions_and_learned_termination_on_cuda(tmp_path):
    arrays = toy.arrays()
    arrays["actions"], arrays["terminals"] = (arrays["actions"] > 0).astype(int), arrays.pop("timeouts")
    data = cppo.load_dataset(arrays, termination="failure")
    assert data.spec.choices == (0, 1)
    cppo.train(cppo.CPPO(), data, tmp_path, **toy.tiny(device="cuda", steps=160))
    assert cppo.load_policy(tmp_path)([[-1.0, 0.0], [1.0, 0.0]]).tolist() == [1, 0]
