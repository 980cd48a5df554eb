import pytest
from helpers.sources import record_arrays

from cppo_torch import InputError, load_dataset


@pytest.mark.parametrize(
    ("source", "task", "message"),
    [
        ("hopper", "walker2d", "observations have 11 columns, and the task's have 17"),
        ("halfcheetah", "walker2d", "most rows come after the episode's end"),
        ("walker2d", "halfcheetah", "Walker2d's height"),
    ],
)
def test_mismatched_task_is_rejected(source, task, message):
    with pytest.raises(InputError, match=f"does not match the task {task}: .*{message}"):
        load_dataset(record_arrays(source), task)


@pytest.mark.parametrize("key", ["observations", "actions"])
def test_mismatched_units_are_rejected(key):
    arrays = record_arrays("Pendulum-v1")
    arrays[key] *= 50
    with pytest.raises(InputError, match=f"column {key}.*units"):
        load_dataset(arrays, "Pendulum-v1")
