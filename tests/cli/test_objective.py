"""`objective=` and the Optuna sweeper."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import toy
from omegaconf import OmegaConf

import cppo_torch as cppo
from cppo_torch import cli


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("log.npz", **toy.arrays())


def run_search(*arguments, trial_count=2):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=optuna", f"hydra.sweeper.n_trials={trial_count}", "model.lr=interval(1e-4,0.03)"]
    return cli.main(["train", "-m", "hydra.sweep.dir=sweep", *toy.overrides(verdict=False), *search, *arguments])


def read_values(key):
    return [json.loads(path.read_text())[key] for path in Path("sweep").glob("*/result.json")]


def read_best_value():
    return OmegaConf.load("sweep/optimization_results.yaml").best_value


def test_misspelled_objective_is_rejected_before_training(capsys):
    assert cli.main(["train", "data=log.npz", "objective=retrun_mean", *toy.overrides()]) == 1
    assert "objective='retrun_mean' must be one of" in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["data=log.npz"], "no environment"),
        (["eval.episodes=0"], "eval.episodes=0"),
        (["objective=score"], "reference returns"),
        (["data=log.npz", "objective=pessimistic_value"], "verdict=false"),
        (["data=log.npz", "algo=bc", "objective=model_error"], "algo=bc"),
        (["data=log.npz", "algo=mle", "objective=constraint"], "algo=mle"),
        (["data=log.npz", "objective=gamma"], "hydra.sweeper.direction"),
    ],
)
def test_unusable_objective_is_rejected_before_search(capsys, arguments, reason):
    assert run_search(*arguments) == 1
    assert reason in capsys.readouterr().err and not list(Path().rglob("run.json"))


@pytest.mark.parametrize(
    ("arguments", "key", "select_best"),
    [
        ([], "return_mean", max),
        (["data=log.npz", "objective=model_error"], "model_error", min),
        (["data=log.npz", "objective=model_error", "hydra.sweeper.direction=maximize"], "model_error", max),
    ],
)
def test_optuna_selects_and_prints_best_trial(capsys, arguments, key, select_best):
    assert run_search(*arguments) == 0
    values = read_values(key)
    assert len(set(values)) == 2 and read_best_value() == select_best(values)
    assert f"Best value: {select_best(values)}" in capsys.readouterr().err


def test_optuna_maximizes_common_value():
    settings = {"rollouts": 8, "clone_steps": 5, "progress": False}
    arguments = [f"judge.{key}={value}" for key, value in settings.items()]
    arguments += [f"judge.model.{key}={value}" for key, value in toy.TINY["model"].items()]
    assert run_search("data=log.npz", "objective=common_value", *arguments) == 0
    best, other = cppo.rank("sweep", cppo.load_dataset("log.npz"), judge=settings | {"model": toy.TINY["model"]})
    assert read_best_value() == best["pessimistic_value"] > other["pessimistic_value"]
