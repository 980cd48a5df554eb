"""Logging to wandb, offline or against a server on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import toy
from helpers.runs import train

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.algos.base import Method

wandb = pytest.importorskip("wandb")
OFFLINE = {"project": "p", "offline": True}
COMMAND = ["train", "data=log.npz", *toy.overrides(verdict=False, wandb=OFFLINE)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("log.npz", **toy.arrays())
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield
    wandb.teardown()


@pytest.fixture
def finished_runs(monkeypatch):
    """The state of each wandb run when it is finished."""
    runs, calls, finish = [], [], wandb.Run.finish

    def record_calls(name):
        method = getattr(wandb.Run, name)

        def call_method(run, *arguments, **keywords):
            calls.append((name, method(run, *arguments, **keywords)))

        monkeypatch.setattr(wandb.Run, name, call_method)

    def record_finish(run, exit_code):
        state = {name: getattr(run, name) for name in ("id", "project", "group", "tags")}
        state |= {"config": dict(run.config), "summary": dict(run.summary), "calls": dict(calls)}
        runs.append(SimpleNamespace(exit_code=exit_code, **state))
        calls.clear()
        finish(run, exit_code)

    record_calls("mark_preempting")
    record_calls("log_artifact")
    monkeypatch.setattr(wandb.Run, "finish", record_finish)
    return runs


@pytest.fixture
def train_online(tmp_path):
    """Run `cppo train` against a wandb server on loopback that answers every request with an error."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(400)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {"WANDB_MODE": "online", "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
        environment |= {"HOME": str(tmp_path), "NETRC": str(tmp_path / "netrc"), "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-m", "cppo_torch", *COMMAND, "out=run", "wandb.offline=false"]
        yield lambda api_key: subprocess.run(
            command, env=environment | {"WANDB_API_KEY": api_key}, capture_output=True, text=True, timeout=120
        )
        server.shutdown()


def test_sweep_jobs_are_grouped_by_dataset_and_algorithm(finished_runs):
    assert (
        cli.main([*COMMAND, "-m", "hydra.sweep.dir=sweep", "algo=mopo", "algo.weight=2", "history=1,2", "seed=0,1"])
        == 0
    )
    assert len({run.id for run in finished_runs}) == 4
    assert {(run.group, frozenset(run.tags)) for run in finished_runs} == {
        ("log-mopo", frozenset({"log", "mopo", "sweep"}))
    }
    variants = [run.config["variant"] for run in finished_runs]
    assert variants[0] == variants[1] != variants[2] == variants[3]
    expected = {"algo": "mopo", "algo.weight": 2, "data": "log.npz", "seed": 1, "sac.batch_size": 32}
    expected |= {"history": 2, "period": None, "columns.reward": None}
    assert expected.items() <= finished_runs[-1].config.items()


def test_config_has_data_keys_but_no_mirror(finished_runs):
    arguments = ["algo=bc", "columns.reward=rewards", "action_low=-2", "mirror=http://user:secret@127.0.0.1"]
    assert cli.main([*COMMAND, *arguments]) == 0
    config = finished_runs[0].config
    assert (config["columns.reward"], config["action_low"], config["history"]) == ("rewards", -2, 1)
    assert "secret" not in json.dumps(config)


def test_finished_run_has_summary_and_policy_artifact(finished_runs):
    assert cli.main([*COMMAND, "-m", "wandb.group=custom", "sac.critic_lr=1e9,1e-3"]) == 1
    diverged, finished = finished_runs
    assert (diverged.exit_code, diverged.calls) == (1, {}) and (finished.exit_code, finished.group) == (0, "custom")
    assert finished.summary["policy/update"] == finished.summary["updates"] == 60
    assert list(finished.calls["log_artifact"].manifest.entries) == ["policy.safetensors"]


@pytest.mark.parametrize("resumed_by", ["agent", "user"])
def test_preempted_agent_run_resumes_as_same_run(finished_runs, monkeypatch, resumed_by):
    agent_environment = {"WANDB_SWEEP_ID": "sweep1", "WANDB_RUN_ID": "agentrun", "WANDB_PROJECT": "agents"}
    with monkeypatch.context() as environment:
        for name, value in agent_environment.items():
            environment.setenv(name, value)
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Method, "metrics", lambda self: signal.raise_signal(signal.SIGTERM) or {})
            cli.main([*COMMAND, "algo=mle"])
        wandb.teardown()
        if resumed_by == "agent":
            assert cli.main([*COMMAND, "algo=mle"]) == 0
    [record] = Path("runs").rglob("run.json")
    assert cppo.resume(record.parent)["updates"] == 60
    preempted, resumed = finished_runs
    assert "mark_preempting" in preempted.calls and preempted.exit_code != 0
    assert (preempted.id, preempted.project) == (resumed.id, resumed.project) == ("agentrun", "agents")


def test_logging_error_does_not_stop_training(monkeypatch):
    monkeypatch.setattr(wandb.Run, "log", lambda *_: 1 / 0)
    assert train("run", wandb=OFFLINE, verdict=False)["updates"] == 60


def test_missing_login_fails_before_training(train_online):
    process = train_online(api_key="")
    assert process.returncode == 1 and "wandb login" in process.stderr and not Path("run/run.json").exists()


def test_server_error_does_not_stop_training(train_online):
    process = train_online(api_key="x" * 40)
    assert process.returncode == 0 and "wandb did not start" in process.stderr and Path("run/result.json").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_dashboard_groups_seeds_and_plots_logged_metrics(finished_runs):
    pytest.importorskip("wandb_workspaces")
    from cppo_torch.reporting.wandb_workspace import build_workspace

    train("run", data=cppo.collect("hopper", 300), wandb=OFFLINE, verdict=False)
    logged_keys = {key for line in Path("run/metrics.jsonl").read_text().splitlines() for key in json.loads(line)}
    workspace = build_workspace("team", "project")
    panels = workspace.sections[0].panels
    assert len(panels) >= 5 and {key for panel in panels for key in [panel.x, *panel.y]} <= logged_keys
    assert {panel.groupby_rangefunc for panel in panels} == {"stddev"}
    group_keys = [key.name for key in workspace.runset_settings.groupby]
    assert group_keys == ["data", "algo", "variant"] and set(group_keys) <= finished_runs[0].config.keys()
