import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import toy

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.policies import export
from cppo_torch.policies.onnx import read_onnx


def make_arrays(kind):
    arrays = toy.arrays()
    arrays["actions"] = (arrays["actions"] > 0) * 3 + 2 if kind == "discrete" else 50 + 50 * arrays["actions"]
    for key in ("observations", "next_observations"):
        arrays[key] = np.column_stack(
            [arrays[key] * [1000, 3] + (kind == "offset") * np.array([1e10, 0]), np.full(1000, 0.1)]
        )
    return arrays


def load_export(path):
    """A function of rows, and the stored description."""
    if path.suffix == ".pt2":
        extra = {"cppo": ""}
        module = torch.export.load(path, extra_files=extra).module()
        return lambda rows: [output.numpy() for output in module(torch.tensor(rows))], json.loads(extra["cppo"])
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["cppo"])
    return lambda rows: session.run(["action", "unfamiliar"], {"observation": rows}), about


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
@pytest.mark.parametrize("kind", ["angle", "offset", "discrete"])
def test_export_matches_policy(tmp_path, kind, suffix):
    if suffix == "onnx":
        pytest.importorskip("onnxscript")
    arrays = make_arrays(kind)
    data = cppo.load_dataset(arrays, angles=["1"] if kind == "angle" else [])
    cppo.train(cppo.BC(), data, tmp_path, **toy.tiny())
    file = tmp_path / f"shipped.{suffix}"
    assert cli.main(["export", str(tmp_path), str(file)]) == 0
    run, about = load_export(file)
    rows = arrays["observations"].astype(np.float64 if kind == "offset" else np.float32)
    for batch in (rows[:1], rows):
        actions, unfamiliar = run(batch)
        np.testing.assert_allclose(actions, cppo.load_policy(tmp_path)(batch), atol=1e-4, rtol=0)
        assert not unfamiliar.any()
    rows[0, 1], rows[1, 0], rows[2, 0], rows[3, 2] = np.nan, np.inf, rows[:, 0].max() + 1000, 0.2
    assert run(rows[:5])[1].tolist() == [True, True, True, True, False]
    assert about["observation_names"] == list(data.spec.observation_names)
    if (kind, suffix) == ("angle", "onnx"):
        code = "import sys; sys.modules['torch'] = None; import onnxruntime as o; o.InferenceSession(sys.argv[1])"
        subprocess.run([sys.executable, "-c", code, file], check=True)
        assert b"normalization.py" not in file.read_bytes()


def test_export_rejects_mismatch_and_existing_file(tmp_path, monkeypatch):
    cppo.train(cppo.BC(), toy.dataset(), tmp_path / "run", **toy.tiny())
    monkeypatch.setattr(export.ExportModule, "forward", lambda self, rows: (self.network(rows) + 0.001, rows))
    with pytest.raises(cppo.errors.CPPOError, match="differ"):
        cppo.export(tmp_path / "run", tmp_path / "policy.pt2")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    (tmp_path / "policy.pt2").touch()
    with pytest.raises(cppo.InputError, match="already exists"):
        cppo.export(tmp_path / "run", tmp_path / "policy.pt2")


def test_stateful_onnx_with_periodic_column_and_action_limit(tmp_path):
    pytest.importorskip("onnxscript")
    data = cppo.load_dataset(toy.arrays(), periodic={1: 3}, max_action_change={0: 0.1})
    cppo.train(cppo.BC(), data, tmp_path / "run", **toy.tiny(steps=5))
    assert cli.main(["export", str(tmp_path / "run"), str(tmp_path / "policy.onnx"), "stateful=true"]) == 0
    actions = read_onnx(tmp_path / "policy.onnx")[0](data.observations)
    np.testing.assert_allclose(actions, cppo.load_policy(tmp_path / "run")(data.observations), atol=1e-5)
    assert np.abs(actions[:, 0] - data.observations[:, 2]).max() <= 0.1
