import h5py
import numpy as np
import pytest
from helpers.sources import convert_to_qlearning_dataset, get_transition_set, record_arrays

from cppo_torch import load_dataset
from cppo_torch.data import chunks


def build_reference_transitions(arrays):
    rows = []
    for row, (terminal, timeout) in enumerate(zip(arrays["terminals"], arrays["timeouts"], strict=True)):
        if terminal:
            rows.append([arrays["rewards"][row], None, "terminal"])
        elif not timeout and row + 1 < len(arrays["rewards"]):
            rows.append([arrays["rewards"][row], arrays["observations"][row + 1].tolist(), ""])
        elif rows and not rows[-1][2]:
            rows[-1][2] = "truncated"
    return rows


@pytest.mark.parametrize("seed", range(20))
def test_transitions_equal_a_reference_loop_and_inputs_are_unmodified(seed, monkeypatch, tmp_path):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
    rng, rows = np.random.default_rng(seed), 60 + seed
    arrays = {
        "observations": rng.random((rows, 1 + seed % 3)),
        "actions": rng.random((rows, 2)),
        "rewards": rng.random(rows),
        "terminals": rng.random(rows) < 0.15,
        "timeouts": rng.random(rows) < 0.15,
    }
    before = {key: value.copy() for key, value in arrays.items()}
    np.savez(tmp_path / "a.npz", **arrays)
    for source in (arrays, tmp_path / "a.npz"):
        data = load_dataset(source, cut_jumps=False, episode_end="truncation")
        ends = np.select([data.terminals, data.truncations], ["terminal", "truncated"], "")
        successor = [
            row.tolist() if has_next else None
            for row, has_next in zip(data.next_observations, data.has_next_observation, strict=True)
        ]
        assert list(map(list, zip(data.rewards, successor, ends, strict=True))) == build_reference_transitions(before)
        assert not (data.terminals & data.truncations).any()
    assert all(np.array_equal(arrays[key], before[key]) for key in arrays)


@pytest.mark.parametrize("task", ["hopper", "walker2d", "CartPole-v1"])
@pytest.mark.parametrize("has_task", [False, True])
def test_true_successors_are_kept(task, has_task):
    arrays = record_arrays(task)
    data = load_dataset(arrays, task if has_task else None, termination="failure")
    assert data.has_next_observation.all() and get_transition_set(data) == get_transition_set(arrays) and not data.notes


@pytest.mark.parametrize("task", [None, "hopper"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_reset_state_stored_after_a_termination_is_not_a_successor(task, shuffled):
    arrays = convert_to_qlearning_dataset(record_arrays("hopper"))
    order = np.random.default_rng(0).permutation(len(arrays["rewards"])) if shuffled else slice(None)
    data = load_dataset({key: value[order] for key, value in arrays.items()}, task)
    assert len(data) == len(arrays["rewards"])
    assert np.array_equal(data.has_next_observation, ~data.terminals)
    assert get_transition_set(data) <= get_transition_set(record_arrays("hopper"))


@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah"])
@pytest.mark.parametrize("quality", ["medium", "medium-replay", "medium-expert"])
@pytest.mark.parametrize("has_task", [False, True])
def test_d4rl_slices_keep_every_row_and_end_at_discontinuities(name, quality, has_task, real_data):
    path = real_data / "d4rl-10k" / f"{name}-{quality}-v2.hdf5"
    data = load_dataset(path, name if has_task else None)
    with h5py.File(path) as file:
        assert np.array_equal(data.observations, file["observations"])
        assert np.array_equal(data.terminals, file["terminals"])
    breaks = (data.next_observations[:-1] != data.observations[1:]).any(axis=1)
    assert np.array_equal(data.truncations[:-1], breaks & ~data.terminals[:-1])
    assert np.array_equal(data.has_next_observation, ~data.terminals)


@pytest.mark.parametrize("is_reset", [False, True])
def test_stored_successor_at_a_truncation_is_kept_unless_it_is_a_reset(is_reset):
    truth = record_arrays("Pendulum-v1")
    arrays = convert_to_qlearning_dataset(truth, keep_time_limits=True)
    arrays = {key: values[: None if is_reset else 190] for key, values in arrays.items()}
    arrays["timeouts"] = truth["timeouts"][:-1] if is_reset else np.arange(190) % 10 == 9
    data = load_dataset(arrays)
    assert get_transition_set(data) == get_transition_set(arrays) & get_transition_set(truth)
