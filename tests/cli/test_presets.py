"""The presets, experiments and wandb sweep file that the project ships."""

from itertools import product
from operator import attrgetter
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from cppo_torch import cli
from cppo_torch.cli.train import CONFIGS, TrainCommand, register_configs
from cppo_torch.config.validation import validate_config
from cppo_torch.reporting.published import SCORES


def compose_config(*overrides):
    register_configs()
    with initialize_config_dir(str(CONFIGS)):
        return OmegaConf.to_object(compose("train", list(overrides)))


@pytest.mark.parametrize("preset", ["bc", "mopo", "morel", "combo", "rambo", "mobile"])
def test_preset_is_valid_on_every_tuned_dataset(preset):
    for data in SCORES:
        config = validate_config(TrainCommand, compose_config(f"preset={preset}", f"data={data}"))
        assert validate_config(type(config.algo), config.algo).name == preset and config.sac.gamma == 0.99


def test_preset_selects_dataset_values(capsys):
    config = compose_config("preset=mopo", "data=slices/walker2d-medium-replay-v2.hdf5")
    assert (config.algo.weight, config.rollout.length) == (2.5, 1)
    assert cli.main(["train", "preset=mopo", "data=log.npz"]) == 1
    assert "no value for data=log.npz" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("experiment", "datasets"),
    [("d4rl", SCORES), ("d4rl_random", [f"{task}-random-v2" for task in ("halfcheetah", "hopper", "walker2d")])],
)
def test_experiment_sweeps_datasets_and_seeds(tmp_path, monkeypatch, experiment, datasets):
    jobs = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cppo_torch.cli.train.run_training", lambda config: jobs.append(config))
    assert cli.main(["train", f"experiment={experiment}"]) == 0
    assert sorted((job.data, job.seed) for job in jobs) == sorted(product(datasets, range(5)))
    assert all(job.extrapolate for job in jobs)


def test_wandb_sweep_file_uses_valid_keys():
    sweep = OmegaConf.load(Path(__file__).parents[2] / "scripts" / "wandb_sweep.yaml")
    config = compose_config(*(f"{key}={options['values'][0]}" for key, options in sweep.parameters.items()))
    assert config.algo.xi == 1e-5


# From OfflineRL-Kit's `run_example/run_NAME.py` at commit bba51af.
@pytest.mark.parametrize(
    ("preset", "data", "expected"),
    [
        ("bc", "hopper-medium-v2", {"steps": 200_000, "sac.actor_lr": 3e-4, "eval.episodes": 20}),
        ("mopo", "hopper-medium-v2", {"model.early_step_weight": 0, "sac.fixed_temperature": None}),
        ("mobile", "hopper-medium-v2", {"sac.fixed_temperature": 0.2}),
        ("mobile", "hopper-random-v2", {"algo.weight": 5, "rollout.length": 5, "sac.fixed_temperature": None}),
        ("morel", "hopper-medium-v2", {"algo.quantile": 0.998, "algo.halt_cost": 50, "sac.fixed_temperature": 0.2}),
        ("morel", "hopper-medium-replay-v2", {"algo.quantile": None, "algo.max_fraction": 0.25}),
        ("morel", "walker2d-medium-replay-v2", {"algo.quantile": None, "algo.deviations": 4, "sac.real_ratio": 0.05}),
        ("morel", "log.npz", {"algo.quantile": 0.995, "algo.max_fraction": None, "rollout.length": 500}),
    ],
)
def test_preset_matches_its_source(preset, data, expected):
    config = compose_config(f"preset={preset}", f"data={data}")
    assert {key: attrgetter(key)(config) for key in expected} == expected
