"""Train small runs, interrupt them and compare their files."""

import itertools

import torch

import cppo_torch as cppo
from cppo_torch.storage import tensor_files
from cppo_torch.storage.metrics import read_metrics
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.training.trainer import Trainer
from helpers import toy


def train(out, algorithm=None, data=None, **changes):
    return cppo.train(algorithm or cppo.CPPO(), data or toy.dataset(), out, **toy.tiny(**changes))


def load_last_checkpoint(directory):
    return tensor_files.load(RunDirectory(directory).checkpoints()[-1])[0]


def assert_same_run(first, second):
    torch.testing.assert_close(load_last_checkpoint(first), load_last_checkpoint(second), rtol=0, atol=0)


def read_metrics_without_time(directory):
    return [row | {"seconds": 0} for row in read_metrics(directory / "metrics.jsonl")]


def call_before_checkpoint(monkeypatch, call_number, callback):
    """Call `callback(trainer)` before the trainer's `call_number`th check for a due checkpoint, counted from 1."""
    original, call_numbers = Trainer.save_checkpoint_if_due, itertools.count(1)

    def count_call(trainer, *args, **keywords):
        if next(call_numbers) == call_number:
            callback(trainer)
        return original(trainer, *args, **keywords)

    monkeypatch.setattr(Trainer, "save_checkpoint_if_due", count_call)


def raise_memory_error(*_):
    raise MemoryError
