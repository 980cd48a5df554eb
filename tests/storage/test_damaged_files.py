import json
from pathlib import Path

import pytest
import torch
from helpers import toy
from helpers.runs import call_before_checkpoint, raise_memory_error, train

import cppo_torch as cppo
from cppo_torch.storage import tensor_files
from cppo_torch.storage.metrics import read_metrics

pytestmark = pytest.mark.usefixtures("skip_training_curves")


@pytest.fixture
def interrupted_run(tmp_path, monkeypatch):
    call_before_checkpoint(monkeypatch, 3, raise_memory_error)
    with pytest.raises(MemoryError):
        train(tmp_path, cppo.BC(), checkpoint_seconds=0)
    return tmp_path


@pytest.mark.parametrize(("old", "new"), [(b"\x07" * 4, b"\x07\x07\x06\x07"), (b"1234", b"1235")])
def test_checksum_detects_overwritten_tensor_or_header(tmp_path, old, new):
    path = tmp_path / "file.safetensors"
    tensors = {"weights": torch.full((4,), 7, dtype=torch.uint8), "empty": torch.zeros(0)}
    tensor_files.save(path, tensors, {"seconds": 1234})
    assert tensor_files.load(path)[1] == {"seconds": 1234}
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(cppo.InputError, match=r"file\.safetensors is damaged.*checksum"):
        tensor_files.load(path)


def test_resume_drops_partial_metrics_line(interrupted_run):
    path = interrupted_run / "metrics.jsonl"
    path.write_bytes(path.read_bytes()[:30])
    cppo.resume(interrupted_run)
    assert [row["policy/update"] for row in read_metrics(path)] == [40, 60]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs procfs")
def test_resume_deletes_no_mapped_file(interrupted_run, monkeypatch):
    unlink, is_mapped = Path.unlink, {}

    def record_unlink(path, **keywords):
        is_mapped[path.name] = str(path) in Path("/proc/self/maps").read_text()
        unlink(path, **keywords)

    monkeypatch.setattr(Path, "unlink", record_unlink)
    cppo.resume(interrupted_run)
    assert ".data.safetensors" in is_mapped and not any(is_mapped.values())


def test_run_records_row_counts_and_load_options(tmp_path):
    data = cppo.load_dataset(toy.arrays(), history=2, max_rows=500, reward=lambda observations, *_: observations[:, 0])
    train(tmp_path, cppo.BC(), data, steps=1)
    record = json.loads((tmp_path / "run.json").read_text())["data"]
    assert record["row_counts"] == data.row_counts and record["row_counts"]["kept"] == 500
    assert record["options"] == {"history": 2, "max_rows": 500} and record["source"] is None
