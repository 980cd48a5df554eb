import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from helpers import toy
from helpers.runs import call_before_checkpoint, load_last_checkpoint, raise_memory_error, train

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.nn.critics import Critic
from cppo_torch.storage import tensor_files

pytestmark = pytest.mark.usefixtures("skip_training_curves")

COLUMNS = {"observations": ["x", "y"], "actions": ["u"], "reward": "r", "episode": "run"}


def write_log(path, seed):
    arrays = toy.arrays(seed=seed)
    columns = dict(zip("xy", arrays["observations"].T, strict=True)) | {"u": arrays["actions"][:, 0] * (1 - seed / 10)}
    pl.DataFrame(columns | {"r": arrays["rewards"], "run": np.arange(1000) // 50}).write_csv(path)
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("march")
    data = cppo.load_dataset(write_log(directory / "march.csv", 0), columns=COLUMNS, history=2)
    train(directory / "run", data=data, verdict=False)
    return directory / "run"


def test_init_from_transfers_networks_to_new_units(run, tmp_path):
    data = cppo.load_dataset(write_log(tmp_path / "april.csv", 1), options_from=run)
    rewards = 3 * data.rewards
    rewards[0] = -30  # a lower failure reward
    frozen = {"actor_lr": 1e-12, "critic_lr": 1e-12, "gamma": 0.99}
    options = {"steps": 1, "sac": frozen, "model": {"lr": 1e-12}, "verdict": False, "progress": False}
    cppo.train(
        cppo.MLE(),
        replace(data, rewards=rewards),
        tmp_path / "run",
        init_from=run,
        rollout=toy.TINY["rollout"],
        **options,
    )
    policies = [cppo.load_policy(path)(data.observations) for path in (run, tmp_path / "run")]
    np.testing.assert_allclose(*policies, atol=1e-5)
    earlier, later = load_last_checkpoint(run), load_last_checkpoint(tmp_path / "run")
    torch.testing.assert_close(later["fit.weight_snapshots"][1], earlier["fit.weight_snapshots"][1])
    values = []
    for path, checkpoint in ((run, earlier), (tmp_path / "run", later)):
        critic = Critic(cppo.load_policy(path).network.normalizer, 1, [16, 16], torch.float32)
        critic.load_state_dict(tensor_files.select_prefix(checkpoint, "learner.agent.target_critic"))
        scale = tensor_files.load(path / "policy.safetensors")[1]["reward_scale"]
        values.append(critic(torch.ones(1, 5), torch.zeros(1, 1)) * scale["unit"] + scale["failure_reward"] / 0.01)
    torch.testing.assert_close(*values, rtol=1e-3, atol=1e-2)
    assert later["fit.step_count"] == 180


def test_commands_reuse_data_options(run, tmp_path):
    data = f"data={write_log(tmp_path / 'april.csv', 1)}"
    assert cli.main(["simulate", str(run), data, "row=40", f"out={tmp_path}"]) == 0
    assert len(pl.read_csv(tmp_path / "simulation.csv")) == 9  # to the end of the episode
    arguments = toy.overrides(steps=20, verdict=False, init_from=run, out=tmp_path / "run", model={"steps": 5})
    assert cli.main(["train", data, *arguments]) == 0
    assert cli.main(["resume", str(tmp_path / "run"), "steps=40"]) == 0
    assert json.loads((tmp_path / "run" / "result.json").read_text())["updates"] == 40
    write_log(tmp_path / "april.csv", 2)
    with pytest.raises(cppo.InputError, match="is not the data of"):
        cppo.resume(tmp_path / "run", steps=60)
    assert cppo.resume(tmp_path / "run")["updates"] == 40


def test_extending_run_on_arrays_needs_its_data(tmp_path):
    train(tmp_path, cppo.BC(), steps=20)
    with pytest.raises(cppo.InputError, match="pass data= again"):
        cppo.resume(tmp_path, steps=50)
    with pytest.raises(cppo.InputError, match="at least the run's 20"):
        cppo.resume(tmp_path, steps=10)
    assert cppo.resume(tmp_path, steps=50, data=toy.dataset())["updates"] == 50


def test_resume_changes_device(tmp_path, monkeypatch):
    call_before_checkpoint(monkeypatch, 3, raise_memory_error)
    with pytest.raises(MemoryError):
        train(tmp_path, cppo.BC(), checkpoint_seconds=0, device="cpu")
    record = tmp_path / "run.json"
    record.write_text(record.read_text().replace('"device": "cpu"', '"device": "cuda:99"'))
    with pytest.raises(cppo.InputError, match="cuda:99"):
        cppo.resume(tmp_path)
    assert cppo.resume(tmp_path, device="cpu")["updates"] == 60 and "cuda:99" not in record.read_text()


def test_init_from_rejects_other_columns_and_sizes(run, tmp_path):
    with pytest.raises(cppo.InputError, match="has history=2"):
        train(tmp_path, init_from=run)
    data = cppo.load_dataset(run.with_name("march.csv"), options_from=run)
    with pytest.raises(cppo.InputError, match=r"sac\.hidden_size=8 does not apply"):
        train(tmp_path, data=data, init_from=run, sac={"hidden_size": 8})


def test_stored_options_never_import_code(run, tmp_path):
    record = json.loads((run / "run.json").read_text())
    record["data"]["options"] |= {"termination_function": "missing_module:f"}
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert cppo.load_dataset(run.with_name("march.csv"), options_from=tmp_path).function_keys == []


def test_stateful_export_matches_history(run, tmp_path):
    cppo.export(run, tmp_path / "policy.pt2", stateful=True)
    module, policy = torch.export.load(tmp_path / "policy.pt2").module(), cppo.load_policy(run)
    observations, history = torch.randn(4, 1, 2), cppo.History(policy.spec, initial_action=[0.5])
    state, expected = torch.cat([torch.tensor([[0.5]]), observations[0]], 1), None
    for observation in observations:
        action, _, state = module(observation, state)
        expected = policy(history.push(observation.numpy(), expected))
        np.testing.assert_allclose(action, expected, atol=1e-5)


def test_init_from_transfers_adversary_and_adapts_defaults(run, tmp_path):
    data, name = (
        cppo.load_dataset(run.with_name("march.csv"), options_from=run),
        "learner.method.logit.net.flat_parameters",
    )
    options = {"steps": 1, "model": {"steps": 2}, "rollout": {"batch_size": 8}, "verdict": False, "progress": False}
    cppo.train(cppo.CPPO(adversary_steps=0), data, tmp_path, init_from=run, seed=1, **options)
    torch.testing.assert_close(load_last_checkpoint(tmp_path)[name], load_last_checkpoint(run)[name])
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert (settings["rollout"]["interval"], settings["sac"]["actor_lr"]) == (80, 2e-4)
