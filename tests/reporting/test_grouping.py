"""Which runs count as seeds of one method on one dataset."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.reporting.grouping import find_runs


@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("logs/a.npz", {"device": "cuda"}),
        ("logs/a.npz", {"eval": {"episodes": 50}}),
        ("./logs/a.npz", {}),
        ("/mount/logs/a.npz", {}),
    ],
)
def test_repeated_seed_counts_once(write_run, read_report, path, settings):
    for seed, score in enumerate([40.0, 60.0]):
        write_run("logs/a.npz", "cppo", seed, score, data_hash="a")
        write_run(path, "cppo", seed, score, data_hash="a", settings=settings)
    rows = read_report()
    assert [row for row in rows if row[1:2] == ["score"]] == [["a.npz", "score", "50.0 ± 14.1 (2)"]]
    assert sum(row[1:2] == ["duplicate"] for row in rows) == 2


def test_finished_run_supersedes_failure_of_same_seed(write_run, read_report):
    write_run("./a.npz", "cppo", 0, None, error="no such file", started=False)
    write_run("a.npz", "cppo", 0, None, error="out of memory", settings={"device": "cuda"})
    write_run("a.npz", "cppo", 0, 50.0)
    assert ["cppo", "50.0", "50.0"] in [row[:3] for row in read_report()]


@pytest.mark.parametrize("second_seed", [0, 1])
def test_history_separates_methods(write_run, read_report, second_seed):
    write_run("a.npz", "cppo", 0, 10.0)
    write_run("a.npz", "cppo", second_seed, 90.0, history=3)
    rows = read_report()
    assert ["Dataset", "Scale", "cppo history=1", "cppo history=3"] in rows
    assert ["a.npz", "score", "10.0 (1)", "90.0 (1)"] in rows


@pytest.mark.parametrize(("name", "dataset_count"), [("a.npz", 2), ("Pendulum-v1, collected with a function", 1)])
def test_different_data_is_pooled_only_if_generated_by_seed(write_run, tmp_path, name, dataset_count):
    for seed in (0, 1):
        write_run(name, "cppo", seed, 50.0, data_hash=str(seed))
    assert len({run.dataset for run in find_runs(tmp_path)}) == dataset_count


@pytest.mark.parametrize("radii", [[None], [None, 0.1]])
def test_early_failure_counts_as_zero_in_its_method(write_run, read_report, radii):
    for xi in radii:
        for data, seed in (("a.npz", 0), ("b.npz", 0), ("b.npz", 1)):
            write_run(data, "cppo", seed, 60.0, options={"xi": xi})
    write_run("a.npz", "cppo", 1, None, error="download failed", started=False, options={"xi": None})
    method = "cppo algo.xi=None" if len(radii) > 1 else "cppo"
    assert [method, "45.0", "60.0"] in [row[:3] for row in read_report()]


@pytest.mark.parametrize("name", ["run.json", "result.json"])
@pytest.mark.parametrize("content", ['{"format": 3, "al', '{"format": 3}', "[]"])
def test_damaged_run_is_listed_and_excluded(write_run, read_report, name, content):
    write_run("a.npz", "cppo", 0, 50.0)
    (write_run("a.npz", "cppo", 1, 90.0) / name).write_text(content)
    rows = read_report()
    assert ["a.npz", "score", "50.0 (1)"] in rows
    assert [name in row[2] for row in rows if row[:2] == ["run1", "damaged"]] == [True]


def test_damaged_metrics_keep_the_result(write_run, read_report):
    (write_run("a.npz", "cppo", 0, 50.0) / "metrics.jsonl").write_text('{"seco\n{}\n')
    assert ["a.npz", "score", "50.0 (1)"] in read_report()


def test_real_sweep_with_reruns_history_and_early_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("log.npz", **toy.arrays())
    sweep = ["train", "-m", "hydra.sweep.dir=sweep", "algo=bc", *toy.overrides(steps=2)]
    assert cli.main([*sweep, "data=log.npz", "history=1,2"]) == 0
    assert cli.main([*sweep, f"data={tmp_path}/log.npz", "eval.episodes=3"]) == 0
    shutil.move("log.npz", "moved.npz")
    assert cli.main([*sweep, "data=log.npz", "seed=1", "history=2"]) == 1
    runs = [(run.dataset, run.method, run.seed, run.status) for run in find_runs(Path("sweep"))]
    assert sorted(runs) == [
        ("log.npz", "bc history=1", 0, "duplicate"),
        ("log.npz", "bc history=1", 0, "finished"),
        ("log.npz", "bc history=2", 0, "finished"),
        ("log.npz", "bc history=2", 1, "failed"),
    ]
    assert "1 not scored" in cppo.report("sweep")
