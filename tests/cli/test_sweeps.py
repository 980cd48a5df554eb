"""Sweeps and plugin algorithms, through the command line."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.training.trainer import Trainer

ROOT = Path(__file__).parents[2]
RAY_OPT_IN = pytest.mark.skipif(not os.environ.get("CPPO_TEST_RAY"), reason="set CPPO_TEST_RAY=1 to start Ray")
# Its first process receives what Slurm sends at a preemption: SIGTERM, and then submitit's SIGUSR2.
PREEMPTING_PLUGIN = """
import os, signal
from pathlib import Path
from cppo_torch.algos import Algorithm
from cppo_torch.algos.base import Method

class PreemptedMethod(Method):
    def metrics(self):
        with open("process-ids", "a") as file:
            print(os.getpid(), file=file)
        call_count = len(Path("process-ids").read_text().split())
        if call_count <= 2:
            signal.raise_signal(signal.SIGTERM if call_count == 1 else signal.SIGUSR2)
        return {}

class Preempted(Algorithm):
    name = "preempted"

    def build(self, parts):
        return PreemptedMethod(parts, self)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("log.npz", **toy.arrays())


def build_sweep_arguments(*arguments):
    return ["train", "-m", "hydra.sweep.dir=sweep", *toy.overrides(), *arguments]


def run_subprocess(arguments, **environment):
    command = [sys.executable, "-m", "cppo_torch", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


def configure_local_ray():
    """Keep Ray on this machine. Without a bootstrap file it asks cloud metadata services where it is running."""
    Path("ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": os.getcwd(), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def get_result_mtimes():
    return {path: path.stat().st_mtime_ns for path in Path("sweep").glob("*/result.json")}


def test_rerun_skips_finished_jobs_and_resumes_interrupted_jobs(monkeypatch, capsys):
    learn_policy = Trainer.learn_policy

    def fail_first_job(trainer, learner):
        if trainer.settings.seed == 0 and trainer.algorithm.name == "cppo":
            raise OSError("the disk is full")
        return learn_policy(trainer, learner)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "learn_policy", fail_first_job)
        assert cli.main(build_sweep_arguments("data=log.npz", "algo=cppo,mle", "seed=0,1")) == 1
    first = get_result_mtimes()
    assert len(first) == 3 and "the disk is full" in cppo.report("sweep")
    assert cli.main(build_sweep_arguments("data=log.npz", "algo=mle,cppo", "seed=2,1,0", "keep=3")) == 0
    assert (
        len(get_result_mtimes()) == 6
        and first.items() <= get_result_mtimes().items()
        and "failed" not in cppo.report("sweep")
    )

    np.savez("log.npz", **toy.arrays(seed=1))
    assert cli.main(build_sweep_arguments("data=log.npz", "seed=0,1")) == 1
    assert "has changed" in capsys.readouterr().err and len(get_result_mtimes()) == 6


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", pytest.param("ray", marks=RAY_OPT_IN)])
def test_launcher_continues_after_failed_job(launcher):
    if not find_spec(f"hydra_plugins.hydra_{launcher.split('_')[0]}_launcher"):
        pytest.skip(f"the {launcher} launcher is not installed")
    completed = run_subprocess(
        build_sweep_arguments(f"hydra/launcher={launcher}", "data=absent.npz,log.npz"), **configure_local_ray()
    )
    assert completed.returncode == 1 and "absent.npz" in completed.stderr and "Traceback" not in completed.stderr
    assert len(get_result_mtimes()) == len(list(Path("sweep").glob("*/failure.json"))) == 1


def test_submitit_requeues_preempted_job():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    Path("preempt.py").write_text(PREEMPTING_PLUGIN)
    process = run_subprocess(
        build_sweep_arguments("hydra/launcher=submitit_local", "data=log.npz", "algo=preempted"), CPPO_PLUGINS="preempt"
    )
    assert process.returncode == 0, process.stderr
    assert len(get_result_mtimes()) == 1 and len(set(Path("process-ids").read_text().split())) == 2


def test_documented_plugin_trains_resumes_sweeps_and_reports():
    page = (ROOT / "docs" / "baselines.md").read_text()
    Path("cautious.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    arguments = build_sweep_arguments("hydra/launcher=joblib", "data=log.npz", "algo=cautious", "algo.weight=0,5")
    completed = run_subprocess(arguments, CPPO_PLUGINS="cautious")
    assert completed.returncode == 0, completed.stderr
    assert len({(path.parent / "policy.safetensors").read_bytes() for path in get_result_mtimes()}) == 2
    assert "cautious algo.weight=5.0" in cppo.report("sweep")

    arguments = ["train", "data=log.npz", "algo=cautious", "out=interrupted", *toy.overrides(steps=300)]
    environment = os.environ | {"CPPO_PLUGINS": "cautious"}
    with subprocess.Popen([sys.executable, "-m", "cppo_torch", *arguments], env=environment) as process:
        while process.poll() is None and not list(Path("interrupted").glob("checkpoint*")):
            pass
        process.terminate()
    assert process.returncode == 143
    with pytest.raises(cppo.InputError, match="CPPO_PLUGINS"):
        cppo.resume("interrupted")
    assert run_subprocess(["resume", "interrupted"], CPPO_PLUGINS="cautious").returncode == 0
