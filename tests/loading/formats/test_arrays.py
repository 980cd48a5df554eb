import numpy as np
import pytest
from helpers.sources import get_transition_set, record_arrays, save_arrays, simulate_plant

from cppo_torch import InputError, load_dataset


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.pop("rewards"), "name columns.reward.*its columns are observations, actions"),
        (lambda a: a.update(actions=a["actions"][:-1]), "actions has 999 rows, but observations has 1000"),
        (lambda a: a.update(next_observations=a["observations"][:, :2]), "next_observations has 2 columns"),
        (lambda a: a.update(observations=[[1, 2], [3, 4], [5]]), "row 2: observations has 1 values, but 2"),
        (lambda a: a.update(observations=[[1, 2], [3, None]]), r"row 1, column observations\[1\]: None"),
        (lambda a: a.update(rewards=["1"] * 999 + ["n/a"]), "row 999, column rewards.*'n/a' is not a number"),
        (lambda a: a.update(terminals=np.r_[0, 2, np.zeros(998)]), "row 1, column terminals: a flag is 0 or 1"),
        (lambda a: a.update({key: value[:0] for key, value in a.items()}), "observations has no rows"),
        (lambda a: a.update(observations=np.zeros((1000, 80, 80), np.uint8)), "images are not supported"),
        (lambda a: a.update(observations={}), "observations holds no arrays"),
    ],
)
def test_malformed_arrays_are_rejected(change, message):
    arrays = record_arrays("Pendulum-v1")
    change(arrays)
    with pytest.raises(InputError, match=message):
        load_dataset(arrays)


def make_buffer(time_axis, has_successors=True):
    observations, actions, rewards = simulate_plant()
    arrays = {"observations": observations[:, :-1], "actions": actions, "rewards": rewards}
    arrays |= {"next_observations": observations[:, 1:]} if has_successors else {}
    return {key: values.swapaxes(0, 1 - time_axis) for key, values in arrays.items()}, observations


@pytest.mark.parametrize("time_axis", [0, 1])
@pytest.mark.parametrize("successors", ["stored", "final observation", "absent"])
def test_two_leading_axes_are_sequences_and_steps(time_axis, successors):
    arrays, observations = make_buffer(time_axis, successors == "stored")
    if successors == "final observation":
        arrays["observations"] = observations.swapaxes(0, 1 - time_axis)
    data = load_dataset(arrays)
    expected = observations[:, 1 : -1 if successors == "absent" else None]
    assert np.array_equal(data.next_observations, expected.reshape(-1, 2)) and len(data.episode_starts) == 4
    assert np.array_equal(data.rewards, data.actions[:, 0] + 2)


def test_ambiguous_axes_require_num_envs():
    rng = np.random.default_rng(0)
    arrays = {"obs": rng.random((30, 4, 2)), "actions": rng.random((30, 4, 1)), "rewards": rng.random((30, 4))}
    with pytest.raises(InputError, match="num_envs=4"):
        load_dataset(arrays)
    assert [len(load_dataset(arrays, num_envs=count).episode_starts) for count in (4, 1)] == [4, 30]
    arrays["obs"][7, 2, 1] = np.inf
    with pytest.raises(InputError, match=r"row \[7, 2\], column obs\[1\]"):
        load_dataset(arrays, num_envs=4)


@pytest.mark.parametrize("time_axis", [0, 1])
@pytest.mark.parametrize("has_successors", [False, True])
def test_zero_padding_is_dropped(time_axis, has_successors):
    arrays, _ = make_buffer(time_axis, has_successors)
    padded = {key: np.concatenate([values, np.zeros_like(values)], axis=time_axis) for key, values in arrays.items()}
    data = load_dataset(padded)
    assert get_transition_set(data) == get_transition_set(load_dataset(arrays))
    assert data.row_counts["dropped_padding"] == 200


def test_system_at_rest_at_zero_is_not_padding():
    states = np.r_[np.arange(10.0, 0, -1), np.zeros(20)]
    assert len(load_dataset({"observations": states, "actions": np.sign(states), "rewards": states})) == 29


def test_one_step_episodes_are_terminal_rows_without_successors():
    arrays = {"observations": np.arange(5.0), "actions": np.arange(5) % 2, "rewards": -np.arange(5.0)}
    labeled = load_dataset(arrays | {"episode": np.arange(5)}, episode_end="terminal")
    for data in (load_dataset(arrays | {"terminals": np.ones(5)}), labeled):
        assert len(data) == 5 and data.terminals.all() and not data.has_next_observation.any()


def test_named_observations_never_get_the_successors_of_other_observations():
    arrays = record_arrays("Pendulum-v1", 100)
    data = load_dataset(arrays | {"state": -arrays["observations"]}, columns={"observations": "state"})
    assert np.array_equal(data.next_observations, -arrays["observations"][1:])


def test_array_with_two_roles_is_intact_after_rows_are_dropped(tmp_path):
    path = save_arrays(tmp_path / "a.npz", {"x": np.arange(6.0), "u": np.ones(6), "timeouts": np.arange(6) == 2})
    data = load_dataset(path, columns={"observations": "x", "actions": "u", "reward": "x"})
    assert data.observations[:, 0].tolist() == data.rewards.tolist() == [0, 1, 3, 4]
