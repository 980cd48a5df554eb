"""Files of earlier releases still open. Never rewrite the files in `stored`; add a directory for a new format."""

import csv
import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import train

import cppo_torch as cppo
from cppo_torch.data.dataset import Spec
from cppo_torch.policies.onnx import read_onnx
from cppo_torch.storage import json_files, migrations, tensor_files
from cppo_torch.storage.datasets import compute_data_hash, read_dataset
from cppo_torch.storage.metrics import read_metrics
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.storage.tensor_migrations import migrate_method_tensors, migrate_tensors

STORED = Path(__file__).parent / "stored"
OBSERVATIONS = np.array([[0, 0], [0.5, -0.5], [-0.5, 0.5], [1, 1]])
# The release of each format gave these actions at the interruption and after resuming, with this update count.
RECORDED = {
    1: ([0.0169702341, 0.0496727865], [0.0120814855, 0.0389090403], 60),
    2: ([0.0983289253, 0.0790192780], [0.1046289588, 0.0772922457], 100),
    3: ([0.1037934464, 0.0925548843], [0.1068404097, 0.0921930912], 100),
    4: ([0.0902624784, 0.0915470443], [0.095533859, 0.093964128], 100),
    5: ([0.071358473, 0.086764557], [0.073518666, 0.087556858], 100),
    6: ([0.094798514, 0.074044769], [0.104937330, 0.083119419], 100),
    7: ([0.084331914, 0.035929013], [0.100217771, 0.041296323], 100),
    8: ([0.083420241, 0.051320431], [0.086338888, 0.046675233], 100),
}
EXPECTED = json.loads((STORED / "expected.json").read_text())  # outputs of release 0.3.0


def compute_actions(run):
    return cppo.load_policy(run)(OBSERVATIONS).ravel()


@pytest.mark.parametrize("stored_format", RECORDED)
def test_interrupted_run_of_each_format_resumes(tmp_path, stored_format):
    run = shutil.copytree(STORED / f"format-{stored_format}", tmp_path / "run")
    interrupted_actions, final_actions, update_count = RECORDED[stored_format]
    np.testing.assert_allclose(compute_actions(run)[:2], interrupted_actions, atol=1e-6)
    result = cppo.resume(run)
    np.testing.assert_allclose(compute_actions(RunDirectory(run).checkpoints()[-1])[:2], final_actions, atol=2e-4)
    assert stored_format > 4 or result["selected"] == str(update_count)  # those runs deliver their last checkpoint
    assert result["updates"] == update_count and result["pessimistic_value"] is not None
    assert (result["state_error"] is None) == (stored_format == 1)  # that checkpoint has no holdout model
    cppo.report(tmp_path)
    [row] = csv.DictReader((tmp_path / "report" / "report.csv").read_text().splitlines())
    assert {"cppo", "finished", str(update_count)} <= set(row.values())


@pytest.mark.parametrize("name", ["discrete", "halt-shift", "rambo", "morel", "model-fit"])
def test_format_3_variant_resumes(tmp_path, name):
    run, expected = shutil.copytree(STORED / f"format-3-{name}", tmp_path / "run"), EXPECTED[f"format-3-{name}"]
    if name != "model-fit":
        np.testing.assert_allclose(compute_actions(run), expected["interrupted_actions"], atol=1e-6)
    cppo.resume(run)
    # An adversary network continues with the current update rule, which draws other random numbers.
    tolerance, loss_tolerance = (5e-3, 0.1) if name == "halt-shift" else (2e-4, 0.01)
    np.testing.assert_allclose(compute_actions(run), expected["final_actions"], atol=tolerance)
    assert read_metrics(run / "metrics.jsonl")[-1]["policy/critic_loss"] == pytest.approx(
        expected["critic_loss"], loss_tolerance
    )


def test_format_3_finished_run_opens():
    run = STORED / "format-3-finished"
    np.testing.assert_allclose(compute_actions(run), EXPECTED[run.name]["final_actions"], atol=1e-6)
    assert cppo.resume(run)["updates"] == 100


def test_format_3_finished_run_is_extended_and_retrained(tmp_path):
    run = shutil.copytree(STORED / "format-3-finished", tmp_path / "run")
    data = read_dataset(STORED / "format-3" / ".data.safetensors", "arrays")
    assert cppo.resume(run, steps=120, data=data)["updates"] == 120
    options = {"steps": 1, "model": {"steps": 2}, "rollout": toy.TINY["rollout"], "verdict": False, "progress": False}
    cppo.train(
        cppo.MLE(), data, tmp_path / "new", init_from=STORED / "format-3-finished", sac={"actor_lr": 1e-12}, **options
    )
    np.testing.assert_allclose(
        compute_actions(tmp_path / "new"), compute_actions(STORED / "format-3-finished"), atol=1e-6
    )


def test_format_3_onnx_file_opens():
    pytest.importorskip("onnxruntime")
    function, spec = read_onnx(STORED / "format-3-finished" / "policy.onnx")
    np.testing.assert_allclose(
        function(OBSERVATIONS).ravel(), EXPECTED["format-3-finished"]["final_actions"], atol=1e-5
    )
    assert spec == cppo.load_policy(STORED / "format-3-finished").spec


def test_format_2_shift_run_gets_halt_radius(tmp_path):
    radii = []
    for name, algo in {"halt": {}, "shift": {"adversary": "shift"}}.items():
        run = shutil.copytree(STORED / "format-2", tmp_path / name, ignore=shutil.ignore_patterns("checkpoint*"))
        record = json.loads((run / "run.json").read_text())
        record["algo"] |= algo
        (run / "run.json").write_text(json.dumps(record))
        radii.append(cppo.resume(run)["xi"])
    assert radii[1] == pytest.approx(radii[0])


def test_added_settings_get_former_values(monkeypatch):
    added = {"new": 1, "sac.new": 2, "algo.cppo.new": 3, "algo.mopo.other": 4, "sac.tau": 5}
    monkeypatch.setitem(migrations.ADDED_SETTINGS, 4, added)
    record = json_files.read_json(STORED / "format-3" / "run.json")
    assert (record["settings"]["new"], record["settings"]["sac"]["new"], record["algo"]["new"]) == (1, 2, 3)
    assert "other" not in record["algo"] and record["settings"]["sac"]["tau"] == 0.02


def test_sentinel_values_become_null():
    content = {"settings": {"rollout": {"horizon": 1e9}, "sac": {"recency": 1e12}}}
    settings = migrations.migrate_json(content, 3)["settings"]
    assert settings["rollout"]["mean_episode_length"] is settings["sac"]["averaging_power"] is None


def test_plugin_tensor_names_are_unchanged():
    names = ["method.weights", "method.adam.first", "method.net.flat", "method.layers.0.count"]
    stored = {f"learner.{name}": torch.zeros(()) for name in names}
    learner_tensors = tensor_files.select_prefix(migrate_tensors(stored, 3, {}), "learner")
    assert list(migrate_method_tensors(learner_tensors, names)) == names


def test_data_hash_ignores_new_spec_field_at_default():
    @dataclass(frozen=True)
    class ExtendedSpec(Spec):
        new_field: tuple = field(default=())

    data = read_dataset(STORED / "format-3" / ".data.safetensors", "arrays")
    stored_hash = json_files.read_json(STORED / "format-3" / "run.json")["data"]["hash"]
    assert compute_data_hash(replace(data, spec=ExtendedSpec(**vars(data.spec)))) == stored_hash
    assert compute_data_hash(replace(data, spec=ExtendedSpec(**vars(data.spec), new_field=(1,)))) != stored_hash


def test_policy_file_stores_reward_scale(tmp_path):
    train(tmp_path, cppo.BC(), steps=1)
    rewards, scale = toy.dataset().rewards, tensor_files.load(tmp_path / "policy.safetensors")[1]["reward_scale"]
    expected = {"failure_reward": rewards.min(), "absorbing_reward": rewards.min()}
    assert scale == pytest.approx(expected | {"unit": 10 * (rewards.mean() - rewards.min())})
