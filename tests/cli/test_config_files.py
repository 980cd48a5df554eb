"""Users' own YAML files and config groups."""

from pathlib import Path

import numpy as np
import pytest
from helpers import toy
from omegaconf import OmegaConf

from cppo_torch import cli


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def compose_jobs(monkeypatch):
    """Run `cppo train` without training, and return the config of each job."""

    def compose(*arguments):
        configs = []
        monkeypatch.setattr("cppo_torch.cli.train.run_training", lambda job: configs.append(OmegaConf.to_object(job)))
        assert cli.main(["train", *arguments]) == 0
        return configs

    return compose


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    "arguments",
    [
        "--config-dir conf --config-name custom",
        "-cd conf -cn custom.yaml",
        "--config-path=conf --config-name=custom",
        "-cn conf/custom.yaml",
    ],
)
def test_file_overrides_defaults_and_command_line_overrides_file(compose_jobs, arguments):
    write_file("conf/custom.yaml", "data: débit (1).csv\nseed: 3\nsac: {tau: 0.5}\nalgo: {xi: 1.0e-3}\n")
    [config] = compose_jobs(*arguments.split(), "seed=4")
    assert (config.data, config.seed, config.sac.tau, config.algo.xi) == ("débit (1).csv", 4, 0.5, 1e-3)
    assert config.sac.n_step == 4


@pytest.mark.parametrize(
    "text",
    [
        "algo: {name: mopo, weight: 7}",
        "algo: mopo\nalgo.weight: 7",
        "preset: mopo\ndata: hopper-medium-v2\nalgo: {weight: 7}",
        "defaults: [{override algo: mopo}]\nalgo: {weight: 7}",
        "defaults: [train, {override /algo: mopo}, _self_]\nalgo: {weight: 7}",
    ],
)
def test_file_selects_config_groups(compose_jobs, text):
    write_file("custom.yaml", text)
    [config] = compose_jobs("-cn", "custom")
    assert (config.algo.name, config.algo.weight) == ("mopo", 7)


def test_config_dir_adds_presets_and_experiments(compose_jobs):
    write_file("conf/preset/fast.yaml", "# @package _global_\nsteps: 9\n")
    write_file("conf/experiment/two.yaml", "# @package _global_\nhydra: {sweeper: {params: {seed: '5,6'}}}\n")
    configs = compose_jobs("--config-dir", "conf", "preset=fast", "experiment=two")
    assert [(config.steps, config.seed) for config in configs] == [(9, 5), (9, 6)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sac: {batch: 3}", "sac.batch is now sac.batch_size"),
        ("stpes: 3", "did you mean steps?"),
        ("steps: -1", "steps=-1"),
        ("steps: many", "steps"),
        ("steps: [", "custom.yaml"),
        ("- steps", "custom.yaml"),
        (None, "custom.yaml"),
    ],
)
def test_invalid_file_prints_one_line(capsys, text, message):
    if text:
        write_file("custom.yaml", text)
    assert cli.main(["train", "-cn", "custom"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_file_reaches_launcher_workers():
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    np.savez("log.npz", **toy.arrays())
    OmegaConf.save(toy.tiny(data="log.npz", algo="bc", steps=2), "custom.yaml")
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=sweep"]
    assert cli.main(["train", "-m", "-cn", "custom", *launcher]) == 0
    assert len(list(Path("sweep").glob("log-bc-*/result.json"))) == 1


@pytest.mark.parametrize("arguments", [["out=first"], [], ["-m", "hydra.sweep.dir=sweep"]])
def test_run_is_repeated_from_its_config_file(arguments):
    np.savez("log (1).npz", **toy.arrays())
    overrides = [
        "data=log (1).npz",
        "history=2",
        "algo=mopo",
        "algo.weight=0.5",
        *toy.overrides(verdict=False, steps=4),
    ]
    assert cli.main(["train", *overrides, *arguments]) == 0
    [path] = Path().rglob("config.yaml")
    assert "history=2" in path.read_text() and f"numpy=={np.__version__}" in path.read_text()
    assert cli.main(["train", "-cn", str(path), "out=second"]) == 0
    assert Path("second/policy.safetensors").read_bytes() == path.with_name("policy.safetensors").read_bytes()


def test_config_file_of_a_run_names_no_code(capsys):
    np.savez("log.npz", **toy.arrays())
    write_file("reward.py", "def get_level(observations, actions, next_observations):\n    return observations[:, 0]\n")
    assert cli.main(["train", "data=log.npz", "algo=bc", "reward=reward.py:get_level", "out=a", *toy.overrides()]) == 0
    assert "get_level" not in Path("a/config.yaml").read_text()
    assert cli.main(["train", "-cn", "a/config.yaml", "out=b"]) == 1
    assert "reward= is required" in capsys.readouterr().err and not Path("b").exists()
    assert cli.main(["train", "-cn", "a/config.yaml", "out=b", "reward=reward.py:get_level"]) == 0


def test_users_config_file_is_not_overwritten():
    np.savez("log.npz", **toy.arrays())
    OmegaConf.save(toy.tiny(data="log.npz", algo="bc", steps=2), "config.yaml")
    content = Path("config.yaml").read_text()
    assert cli.main(["train", "-cn", "config", "out=."]) == 0
    assert Path("config.yaml").read_text() == content
