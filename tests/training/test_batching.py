import os
import signal
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import joblib
import pytest
import torch
from helpers import toy
from helpers.runs import assert_same_run, call_before_checkpoint, load_last_checkpoint, train
from joblib.externals.loky import get_reusable_executor

import cppo_torch as cppo
from cppo_torch.agent.updates import BatchedUpdater
from cppo_torch.algos import ALGORITHMS, Algorithm
from cppo_torch.algos.base import Method
from cppo_torch.cli import main
from cppo_torch.config.training import TrainConfig
from cppo_torch.nn.device import DeviceContext
from cppo_torch.nn.worker_thread import LoadMonitor
from cppo_torch.storage.json_files import read_json
from cppo_torch.training import batching
from cppo_torch.training.learner import Learner
from cppo_torch.training.sweep import SweepJob

pytestmark = pytest.mark.usefixtures("skip_training_curves")
SHORT = {"steps": 30, "verdict": False, "rollout": {"interval": 10}}  # ends before SOAP's first eigenbasis
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


class NoisyActor(Method):
    def actor_loss(self, batch):
        loss, entropy = super().actor_loss(batch)
        return loss * torch.rand((), device=loss.device), entropy


@pytest.fixture
def plugin():
    """An algorithm that is registered only during the test, so that no other test's workers must import it."""

    @dataclass
    class Noisy(Algorithm):
        name = "noisy-actor"

        def build(self, parts):
            return NoisyActor(parts, self)

    yield Noisy()
    del ALGORITHMS[Noisy.name]


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of runs in each batch of updates."""
    sizes, run_updates = [], BatchedUpdater.run_updates

    def record_size(updater, requests):
        sizes.append(len(requests))
        return run_updates(updater, requests)

    monkeypatch.setattr(BatchedUpdater, "run_updates", record_size)
    return sizes


def load_discrete_dataset(seed):
    arrays = toy.arrays(seed=seed)
    return cppo.load_dataset(arrays | {"actions": (arrays["actions"] > 0).astype(int)})


def load_rate_limited_dataset(seed):
    return cppo.load_dataset(toy.arrays(seed=seed), history=2, max_action_change={"actions[0]": 1 + 0.2 * seed})


def assert_same_agent(first, second):
    tensors = [
        {name: value for name, value in load_last_checkpoint(Path(run)).items() if "learner.agent" in name}
        for run in (first, second)
    ]
    for run_tensors in tensors:  # rounding can flip an eigenvector of SOAP, and the moments in that basis with it
        run_tensors.update({name: value.abs() for name, value in run_tensors.items() if "actor_optimizer" in name})
    torch.testing.assert_close(*tensors, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("load", "shared"),
    [
        (toy.dataset, {}),
        (load_discrete_dataset, {}),
        (load_rate_limited_dataset, {}),
        (toy.dataset, {"rollout": {"gradient_steps": 3, "interval": 10}}),
    ],
)
def test_batched_runs_match_single_runs(tmp_path, batch_sizes, load, shared, device):
    changes = [{"seed": 1}, {"sac": {"actor_lr": 3e-3, "critic_lr": 1e-3, "tau": 0.1, "gamma": 0.9}}, {"seed": 2}]
    algorithms = [cppo.CPPO(), cppo.CPPO(anchor=5.0, risk=0.01), cppo.CPPO(slope=1.0)]
    jobs = [
        (algorithm, load(seed=index), toy.tiny(**SHORT | change | shared, device=device, precision="float32"))
        for index, (algorithm, change) in enumerate(zip(algorithms, changes, strict=True))
    ]
    results = cppo.train_batch(jobs, tmp_path / "sweep", workers=1)
    assert batch_sizes == [3, 3, 3]
    for index, ((algorithm, data, settings), result) in enumerate(zip(jobs, results, strict=True)):
        assert_same_agent(result["out"], cppo.train(algorithm, data, tmp_path / str(index), **settings)["out"])


def test_batched_critics_with_minimum_match_single_runs(tmp_path, batch_sizes):
    jobs = [(cppo.MLE(), toy.dataset(), toy.tiny(**SHORT, seed=seed, sac={"q_reduction": "min"})) for seed in (1, 2)]
    results = cppo.train_batch(jobs, tmp_path / "sweep", workers=1)
    assert set(batch_sizes) == {2}
    assert_same_agent(results[1]["out"], cppo.train(*jobs[1][:2], tmp_path / "single", **jobs[1][2])["out"])


def test_incompatible_jobs_and_plugins_run_unbatched(tmp_path, batch_sizes, plugin):
    cases = [(plugin, {}), (cppo.MLE(), {}), (cppo.MLE(), {"sac": {"q_reduction": "min"}}), (cppo.BC(), {})]
    jobs = [(algorithm, toy.dataset(), toy.tiny(**SHORT | change)) for algorithm, change in cases]
    results = cppo.train_batch(jobs, tmp_path / "sweep", workers=1)
    assert set(batch_sizes) == {1}
    for index, ((algorithm, data, settings), result) in enumerate(zip(jobs, results, strict=True)):
        cppo.train(algorithm, data, tmp_path / str(index), **settings)
        assert_same_run(Path(result["out"]), tmp_path / str(index))


def test_diverged_run_does_not_affect_its_batch(tmp_path, monkeypatch, batch_sizes):
    run_iteration = Learner.run_iteration

    def corrupt_seed_1(learner):
        if learner.settings.seed == 1 and learner.step_count == 40:  # the iteration of the first eigenbasis
            learner.agent.critic.net.get_output_layer()[1].fill_(torch.nan)
        return run_iteration(learner)

    jobs = [(cppo.CPPO(), toy.dataset(), toy.tiny(seed=seed, verdict=False)) for seed in range(3)]
    expected = cppo.train_batch(jobs, tmp_path / "clean", workers=1)
    monkeypatch.setattr(Learner, "run_iteration", corrupt_seed_1)
    results = cppo.train_batch(jobs, tmp_path / "sweep", workers=1, return_exceptions=True)
    assert isinstance(results[1], cppo.DivergenceError) and set(batch_sizes) == {3}
    assert len(list(tmp_path.glob("sweep/*seed1*/failure.json"))) == 1
    for index in (0, 2):
        assert_same_run(Path(results[index]["out"]), Path(expected[index]["out"]))
    with pytest.raises(cppo.DivergenceError):
        cppo.train_batch(jobs, tmp_path / "sweep", workers=1)


def test_interrupt_saves_every_run_of_a_batch(tmp_path, monkeypatch):
    jobs = [(cppo.CPPO(), toy.dataset(), toy.tiny(seed=seed, verdict=False)) for seed in range(2)]
    expected = cppo.train_batch(jobs, tmp_path / "clean", workers=1)
    with monkeypatch.context() as patch:  # two calls for each run's cached fit and pretraining, then one an iteration
        call_before_checkpoint(patch, 5, lambda _: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            cppo.train_batch(jobs, tmp_path / "sweep", workers=1)
    assert [load_last_checkpoint(run)["learner.step_count"] for run in (tmp_path / "sweep").iterdir()] == [20, 20]
    for result, clean in zip(cppo.train_batch(jobs, tmp_path / "sweep", workers=1), expected, strict=True):
        assert_same_run(Path(result["out"]), Path(clean["out"]))


def test_worker_thread_does_not_change_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr("cppo_torch.dynamics.trainer.MIN_THREADED_WORK", 0)
    for name, has_second_core in {"threaded": True, "serial": False}.items():
        monkeypatch.setattr(LoadMonitor, "has_second_core", lambda _, value=has_second_core: value)
        train(tmp_path / name, model={"cache": False}, verdict=False)
    assert_same_run(tmp_path / "threaded", tmp_path / "serial")


@pytest.mark.parametrize(("core_count", "free_seconds", "expected"), [(2, 3.9, True), (2, 2.1, False), (1, 16, False)])
def test_worker_thread_needs_a_free_core(monkeypatch, core_count, free_seconds, expected):
    monitor = LoadMonitor()
    monitor.core_count, monitor.last_sample = core_count, (-2.0, 0.0)
    monkeypatch.setattr(monitor, "take_sample", lambda: (0.0, free_seconds))
    assert monitor.has_second_core() == expected


def test_threaded_fit_matches_whole_batch_fit(monkeypatch):
    parameters = []
    for min_work in (0, float("inf")):
        monkeypatch.setattr("cppo_torch.dynamics.trainer.MIN_THREADED_WORK", min_work)
        parameters.append(toy.fit_dynamics(toy.dataset(), model={"steps": 6})[0].dynamics.net.flat_parameters)
    torch.testing.assert_close(*parameters, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("available_bytes", "expected"), [(1e12, [3, 3, 3, 1]), (1e9, [2] * 5), (1e6, [1] * 10)])
def test_batches_fit_in_memory_and_group_equal_shapes(monkeypatch, available_bytes, expected):
    monkeypatch.setattr(batching.psutil, "virtual_memory", lambda: SimpleNamespace(available=available_bytes))
    datasets = [toy.dataset(), cppo.load_dataset(toy.arrays(), history=2)]
    jobs = {index: SweepJob(cppo.CPPO(), datasets[index % 2], TrainConfig(), Path()) for index in range(10)}
    batches = batching.plan_batches(jobs, 2, 4, DeviceContext(torch.device("cpu"), torch.float32))
    assert list(map(len, batches)) == expected
    assert [index for batch in batches for index in batch] == [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]


def test_malformed_job_is_rejected(tmp_path):
    with pytest.raises(cppo.InputError, match=r"jobs\[0\] must be \(algorithm, data, settings\)"):
        cppo.train_batch([(cppo.CPPO(), "log.csv")], tmp_path)


def test_launcher_trains_in_worker_processes_and_reports_a_failed_job(tmp_path, monkeypatch, capsys, request):
    request.addfinalizer(lambda: get_reusable_executor(reuse=True).shutdown())  # no later test may inherit the workers
    joblib.Parallel(2)(joblib.delayed(os.getpid)() for _ in range(2))  # starts the workers in another directory
    monkeypatch.chdir(tmp_path)
    toy.np.savez("log.npz", **toy.arrays())
    arguments = ["-m", "hydra/launcher=batched", "hydra.launcher.workers=2", "hydra.sweep.dir=sweep"]
    assert main(["train", *arguments, "data=missing.npz,log.npz", "seed=0,1,2", *toy.overrides(**SHORT)]) == 1
    assert "missing.npz" in capsys.readouterr().err
    assert sorted(read_json(path)["seed"] for path in Path("sweep").glob("*/result.json")) == [0, 1, 2]
    assert len(list(Path("sweep").glob("*/config.yaml"))) == len(list(Path("sweep").glob("*/failure.json"))) == 3
