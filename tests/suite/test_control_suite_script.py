"""The benchmark command, with tiny settings."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from cppo_torch.suite import PLANTS

SCRIPT = Path(__file__).parents[2] / "scripts" / "benchmarks" / "control_suite.py"
TINY_RUN = ["--plants", "kiln", "--algo", "bc", "--workers", "1", "--set", "steps=10", "verdict=false"]


def run_script(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)


def test_recorded_runs_are_skipped(tmp_path):
    results = tmp_path / "results.jsonl"
    assert run_script(results, *TINY_RUN, "--seeds", "0").returncode == 0
    record = json.loads(results.read_text())
    assert record["logged"] == pytest.approx(PLANTS["kiln"].evaluate_logged_controller().mean())

    edited = record | {"seed": 1, "return": 90.0, "logged": 100.0, "best": 200.0}
    content = f"{json.dumps(edited)}\n{json.dumps(edited | {'seed': 2, 'return': 210.0})}\n"
    results.write_text(content)
    table = run_script(results, *TINY_RUN, "--seeds", "1", "2").stdout
    assert "| kiln | 1, 2 | 90.0, 210.0 | 100.0 | 200.0 | 50% | -10.0% |" in table
    assert results.read_text() == content


def test_invalid_override_is_not_recorded(tmp_path):
    results = tmp_path / "results.jsonl"
    process = run_script(results, *TINY_RUN, "algo.no_such_setting=1", "--seeds", "0")
    assert (process.returncode, results.read_text()) == (1, "")
    assert "algo.no_such_setting" in process.stderr and "Traceback" not in process.stderr


def test_missing_neorl2_file_is_named(tmp_path):
    process = run_script(tmp_path / "results.jsonl", "--neorl2", tmp_path)
    assert process.returncode == 2 and "DMSD-train.npz does not exist" in process.stderr
