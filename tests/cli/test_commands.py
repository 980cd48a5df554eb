import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch import cli


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_command_matches_python_call(tmp_path):
    np.savez("log.npz", **toy.arrays())
    assert cli.main(["train", "data=log.npz", "out=cli", "algo.xi=1e-3", *toy.overrides(seed=3)]) == 0
    cppo.train(cppo.CPPO(xi=1e-3), cppo.load_dataset("log.npz"), out="api", **toy.tiny(seed=3))
    assert (tmp_path / "cli/policy.safetensors").read_bytes() == (tmp_path / "api/policy.safetensors").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"log.npz", "cli", "api"}


def test_train_resume_and_evaluate_agree(tmp_path, capsys):
    assert cli.main(["train", *toy.overrides()]) == 0
    [directory] = tmp_path.glob("runs/*")
    output, result = capsys.readouterr().out, json.loads((directory / "result.json").read_text())
    assert f"{result['return_mean']:.1f}" in output and result["task"] == "Pendulum-v1"
    assert cli.main(["resume", str(directory.relative_to(tmp_path))]) == 0
    assert capsys.readouterr().out == output
    assert cli.main(["evaluate", str(directory), "episodes=2", "json=true"]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == result["returns"]
    assert cli.main(["evaluate", str(directory), "task=hopper"]) == 1
    assert "hopper has 11 and 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train stpes=5", "stpes"),
        ("train +stpes=5", "stpes"),
        ("train +sac.gama=0.9", "gama"),
        ("train seed=abc", "seed"),
        ("train steps=0", "steps=0 must be greater than 0"),
        ("train algo=cpo", "cpo"),
        ("train algo=mle algo.xi=0.1", "algo.xi"),
        ("train algo.adversary=stop", "halt, blend, shift"),
        ("train seed=0,1", "--multirun"),
        ("train task=hopper", "data= is missing"),
        ("train data=absent.hdf5", "absent.hdf5"),
        ("resume", "run is required"),
        ("resume absent", "run.json"),
        ("evaluate absent", "absent: no such file"),
        ("evaluate absent episods=3", "episods"),
        ("evaluate absent judge.xi=0.1", "data="),
        ("evaluate absent.py:act task=hopper", "no such file absent.py"),
        ("evaluate absent.pt2", "can run code"),
        ("rank", "policies is required"),
        ("rank absent", "data is required"),
        ("train sac.batch=8", "sac.batch is now sac.batch_size"),
        ("train +sac.batch=8", "sac.batch is now sac.batch_size"),
        ("train -m sac.lookahead=1,2", "sac.lookahead is now sac.n_step"),
        ("train algo.xii=8", "algo.xii; did you mean xi?"),
        ("evaluate absent judge.model.members=3", "judge.model.members is now judge.model.ensemble_size"),
        ("report folder=runs", "folder is now directory"),
        ("evaluate absent seed=-1", "seed=-1"),
        ("evaluate absent episodes=0", "episodes=0"),
        ("train judge.seed=1", "objective=common_value"),
    ],
)
def test_invalid_argument_prints_one_line_and_writes_nothing(tmp_path, capsys, arguments, message):
    assert cli.main(arguments.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_help_does_not_import_torch(command):
    code = "import sys; sys.modules['torch'] = None; from cppo_torch.cli import main; sys.exit(main())"
    process = subprocess.run([sys.executable, "-c", code, command, "--help"], capture_output=True, text=True)
    assert process.returncode == 0 and f"cppo {command}" in process.stdout


def test_version_matches_package_metadata(capsys):
    assert cli.main(["--version"]) == 0
    assert capsys.readouterr().out == f"cppo {version('cppo-torch')}\n"


def test_train_help_shows_default_description_and_range(capsys):
    assert cli.main(["train", "--help"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "model.nll_beta=0.5 Exponent of the beta-NLL loss; 0 is the plain likelihood. Range: >= 0, <= 1." in text
    assert "Settings of algo=mopo algo.weight=" in text
