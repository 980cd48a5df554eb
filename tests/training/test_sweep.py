"""A sweep finds the jobs that an earlier release finished."""

import shutil
from pathlib import Path

import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.storage.datasets import read_dataset
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.training.run import build_run_record
from cppo_torch.training.sweep import SweepJob, build_equivalent_records, run_job

STORED_SWEEP = Path(__file__).parents[1] / "storage" / "stored" / "format-3-sweep"
STORED_JOBS = {"cppo": "log-cppo-seed0-005fb2e5", "rambo": "log-rambo-seed0-ca33e82a"}
STORED_SETTINGS = {
    "steps": 20,
    "device": "cpu",
    "precision": "float32",
    "model": {"hidden_size": 8, "cache": False},
    "rollout": {"batch_size": 10},
    "sac": {"hidden_size": 8},
}


@pytest.fixture(autouse=True)
def enter_stored_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED_SWEEP, tmp_path / "copy"))


def run_sweep_job(algorithm, history=1, **changes):
    """Return the name of the job's directory."""
    settings = validate_config(TrainConfig, toy.tiny(**STORED_SETTINGS | changes))
    job = SweepJob(algorithm, DatasetConfig(data="log.npz", history=history), settings, Path("sweep"))
    return Path(run_job(job)["out"]).name


def test_finished_format_3_jobs_are_skipped():
    assert {"cppo": run_sweep_job(cppo.CPPO()), "rambo": run_sweep_job(cppo.RAMBO(), keep=5)} == STORED_JOBS
    assert {path.name for path in Path("sweep").iterdir()} == set(STORED_JOBS.values())


@pytest.mark.parametrize(
    "changes",
    [{"steps": 21}, {"history": 2}, {"algorithm": cppo.CPPO(slope=1.0)}, {"algorithm": cppo.CPPO(anchor=0.5)}],
)
def test_different_request_is_new_job(changes):
    assert run_sweep_job(**{"algorithm": cppo.CPPO()} | changes) not in STORED_JOBS.values()


def test_locked_equivalent_job_is_not_reused():
    with RunDirectory(Path("sweep", STORED_JOBS["cppo"])).lock():
        assert run_sweep_job(cppo.CPPO()) != STORED_JOBS["cppo"]


@pytest.mark.parametrize(
    ("stored_format", "expected"),
    [
        (5, (0, 12_000, 250, 0.02, 1e-3)),
        (6, (8, 12_000, 250, 0.02, 1e-3)),
        (7, (8, 6000, 125, 0.04, 2e-3)),
        (8, (8, 6000, 125, 0.04, 2e-3)),
    ],
)
def test_large_system_has_the_defaults_of_each_format(stored_format, expected):
    job = SweepJob(cppo.CPPO(), cppo.collect("hopper", 200), TrainConfig(), Path())
    records = build_equivalent_records(job, build_run_record(job.algorithm, job.source, {}), job.source)
    settings = records[stored_format]["settings"]
    rollout, sac = settings["rollout"], settings["sac"]
    assert (rollout["gradient_steps"], settings["steps"], rollout["interval"], sac["tau"], sac["actor_lr"]) == expected


def test_former_formats_have_no_default_drift():
    job = SweepJob(cppo.CPPO(), cppo.collect("halfcheetah", 200), TrainConfig(), Path())
    records = build_equivalent_records(job, build_run_record(job.algorithm, job.source, {}), job.source)
    assert [records[number]["settings"]["rollout"]["drift"] for number in range(1, 9)] == [0] * 7 + [2.5]


@pytest.mark.parametrize(("extrapolate", "expected"), [(False, [None] * 3), (True, [None, 0.3, 0.45])])
def test_log_with_terminations_has_the_action_noise_of_each_format(extrapolate, expected):
    job = SweepJob(cppo.CPPO(), cppo.collect("hopper", 200), TrainConfig(extrapolate=extrapolate), Path())
    record = build_run_record(job.algorithm, job.source, {"extrapolate": extrapolate})
    records = build_equivalent_records(job, record, job.source)
    assert [records[number]["settings"]["rollout"]["jitter"] for number in (6, 7, 8)] == expected


def test_format_4_job_is_found_under_the_defaults_of_its_release(skip_training_curves):
    run = Path("sweep", "arrays-cppo-seed0-00000000")
    shutil.copytree(STORED_SWEEP.with_name("format-4"), run)
    settings = validate_config(TrainConfig, toy.tiny(**STORED_SETTINGS | {"steps": 100}))
    job = SweepJob(cppo.CPPO(width=8), read_dataset(run / ".data.safetensors", "arrays"), settings, Path("sweep"))
    assert run_job(job)["out"] == str(run)
