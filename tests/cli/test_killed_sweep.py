"""A sweep that is killed and run again gives the report of an uninterrupted one."""

import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.reporting.grouping import find_runs
from cppo_torch.reporting.tables import build_summary_tables

pytestmark = pytest.mark.usefixtures("skip_training_curves")

LONG_OPT_IN = pytest.mark.skipif(not os.environ.get("CPPO_TEST_LONG"), reason="set CPPO_TEST_LONG=1 to run 90 jobs")
SMALL_GRID = ["data=0.npz", "algo=cppo", "seed=0,1"]
LARGE_GRID = ["data=0.npz,1.npz,2.npz", "algo=cppo,mle,bc,mopo,morel,mobile", "seed=range(5)"]
TASK = 'task=Pendulum-v1 {"references": [-200, 0], "max_episode_steps": 20}'
TIMEOUT_SECONDS = 900


def kill_during_job(arguments, finished_count):
    """Run the sweep, and send SIGKILL when `finished_count` jobs are done and another has saved a checkpoint."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with subprocess.Popen([sys.executable, "-m", "cppo_torch", *arguments]) as process:
        while process.poll() is None and time.monotonic() < deadline:
            finished = {path.parent for path in Path("killed").glob("*/result.json")}
            if len(finished) >= finished_count and any(
                any(path.glob("checkpoint-*")) for path in set(Path("killed").glob("*")) - finished
            ):
                break
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL


def read_report_without_times(directory):
    cppo.report(directory)
    tables = [[table.header, *table.rows] for table in build_summary_tables(find_runs(directory))]
    tables.append(list(csv.reader((directory / "report" / "report.csv").read_text().splitlines())))
    return [column for table in tables for column in zip(*table, strict=True) if not column[0].endswith("seconds")]


@pytest.mark.parametrize(
    ("grid", "job_count", "kill_counts"),
    [(SMALL_GRID, 2, [1]), pytest.param(LARGE_GRID, 90, [7, 31, 64], marks=LONG_OPT_IN)],
)
def test_killed_sweep_gives_same_report(tmp_path, monkeypatch, grid, job_count, kill_counts):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        data = cppo.collect("Pendulum-v1", 400, seed=seed)
        keys = ("observations", "actions", "rewards", "next_observations", "terminals", "truncations")
        np.savez(f"{seed}.npz", **{key: getattr(data, key) for key in keys})
    arguments = ["train", "-m", *grid, TASK, *toy.overrides(checkpoint_seconds=0, eval={"every": 20})]

    monkeypatch.setenv("CPPO_CACHE", "killed-cache")
    for finished_count in kill_counts:
        kill_during_job([*arguments, "hydra.sweep.dir=killed"], finished_count)
        assert "unfinished" in {run.status for run in find_runs(Path("killed"))}
    assert cli.main([*arguments, "hydra.sweep.dir=killed"]) == 0
    monkeypatch.setenv("CPPO_CACHE", "uninterrupted-cache")
    assert cli.main([*arguments, "hydra.sweep.dir=uninterrupted"]) == 0

    columns = read_report_without_times(Path("killed"))
    assert ("status", *["finished"] * job_count) in columns
    assert columns == read_report_without_times(Path("uninterrupted"))
