import os
import pickle

import pytest
from helpers.runs import raise_memory_error

import cppo_torch as cppo
from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.storage import tensor_files


def test_failed_write_preserves_existing_file(tmp_path):
    file = tmp_path / "weights"
    file.write_text("old")
    with pytest.raises(MemoryError), write_atomically(file) as scratch:
        scratch.write_text("half")
        raise_memory_error(None)
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "old"


def test_load_rejects_pickle_and_newer_format(tmp_path, monkeypatch):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = tmp_path / "policy.safetensors"
    file.write_bytes(pickle.dumps(Payload()))
    with pytest.raises(cppo.InputError, match="damaged"):
        cppo.load_policy(tmp_path)
    assert not (tmp_path / "ran").exists()
    tensor_files.save(file, {}, {"format": 99})
    with pytest.raises(cppo.InputError, match="format 99"):
        cppo.load_policy(tmp_path)
