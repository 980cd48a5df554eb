"""Names and paths with accents, spaces and brackets need only the shell's quoting."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.config.dataset import DatasetConfig

OBSERVATION_NAMES = ("débit (m³/h)", "temp [°C]")
COLUMNS = [
    f"columns.observations=[{','.join(OBSERVATION_NAMES)}]",
    "columns.actions=[vanne d'eau]",
    "columns.reward=récompense",
]


@dataclass
class ExampleCommand(DatasetConfig):
    out: str | None = None


def parse(*arguments):
    return parse_arguments(ExampleCommand, arguments, "usage")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(name, seed=0):
    arrays = toy.arrays(episodes=1, length=300, seed=seed)
    table = np.column_stack([arrays[key] for key in ("observations", "actions", "rewards")])
    header = ",".join([*OBSERVATION_NAMES, "vanne d'eau", "récompense"])
    np.savetxt(name, table, delimiter=",", header=header, comments="", encoding="utf-8")


@pytest.mark.parametrize(
    "text",
    [
        "résultats",
        "log (1).csv",
        "max(x)",
        "range(3)",
        "[2024] log.csv",
        "x[0]",
        "[kW]",
        "2024.10",
        "007",
        "True",
        "l'eau",
        "a=b",
        "温度",
        "a (b",
        r"C:\logs\été",
        'Pendulum-v1 {"g": 9, "references": [0, 1]}',
    ],
)
def test_text_value_is_literal(text):
    assert parse(f"out={text}").out == text


def test_random_names_survive_in_a_list():
    rng, tokens = random.Random(0), ["é", "a", "1", ".0", " b", "(x, y)", "[0]", "{z}", "%", "#", "/", "°", "x'", ":"]
    for _ in range(100):
        names = ["".join(rng.choices(tokens, k=rng.randint(1, 4))).strip() for _ in range(3)]
        assert parse(f"columns.observations=[{', '.join(names)}]").columns.observations == names


def test_hydra_syntax_keeps_its_meaning():
    config = parse("columns.actions=['a,b',\"c\"]", "task=null", r"out=a\,b", "action_low=[-1,0.5]", "angles=[]")
    assert (config.columns.actions, config.task, config.out) == (["a,b", "c"], None, "a,b")
    assert (config.action_low, config.angles) == ([-1, 0.5], [])
    assert parse("data=[é.csv,b (1).csv]").data == ["é.csv", "b (1).csv"]
    assert parse("task=hopper", "out=runs/${task}").out == "runs/hopper"


def test_existing_path_may_contain_a_comma():
    Path("a, b.csv").touch()
    assert parse("data=a, b.csv").data == "a, b.csv"


def test_inspect_and_train_accept_special_characters():
    write_table("log (1).csv")
    assert cli.main(["inspect", "log (1).csv", "picture=aperçu [1].png", *COLUMNS]) == 0
    assert cli.main(["train", "data=log (1).csv", "out=résultats [a]", *COLUMNS, *toy.overrides(verdict=False)]) == 0
    assert cppo.load_policy("résultats [a]").spec.observation_names == OBSERVATION_NAMES
    assert Path("aperçu [1].png").exists()


@pytest.mark.parametrize("sweeper", ["basic", "optuna"])
def test_sweep_accepts_special_characters(sweeper):
    arguments = ["-m", "hydra.sweep.dir=été (2)", "data=log (1).csv,[b] é.csv", "objective=model_error"]
    if sweeper == "optuna":
        pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
        arguments += ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1"]
    write_table("log (1).csv")
    write_table("[b] é.csv", seed=1)
    assert cli.main(["train", *arguments, *COLUMNS, *toy.overrides(verdict=False, steps=2)]) == 0
    report = cppo.report("été (2)")
    assert "log (1).csv" in report and "[b] é.csv" in report and "failed" not in report
