import numpy as np
import pytest
from helpers.sources import get_transition_set, record_arrays, simulate_plant

from cppo_torch import InputError, load_dataset


def test_detection_is_invariant_to_units():
    arrays = {key: record_arrays("Pendulum-v1")[key].astype(float) for key in ("observations", "actions", "rewards")}
    arrays["observations"] = np.c_[arrays["observations"] * [1e3, 1e-3, 1] + [0, 5, 1e6], np.full(1000, 7.0)]
    assert load_dataset(arrays).episode_starts.tolist() == [0, 199, 398, 597, 796]


@pytest.mark.parametrize("seed", range(5))
def test_set_points_wrapped_angles_and_noise_are_not_resets(seed):
    rng = np.random.default_rng(seed)
    speed, actions = np.zeros(2000), rng.uniform(-1, 1, (2000, 1))
    for step in range(1999):
        speed[step + 1] = 0.95 * speed[step] + 0.3 * actions[step, 0] + 0.05
    smooth = np.c_[np.cumsum(speed) * 0.05 % (2 * np.pi), speed]
    set_point = rng.uniform(0, 5, 20).repeat(100)
    for observations in (smooth, np.c_[speed, np.cumsum(speed), set_point], rng.standard_normal((2000, 3))):
        assert len(load_dataset({"observations": observations, "actions": actions, "rewards": speed})) == 1999


def remove_structure(arrays):
    return {key: arrays[key] for key in ("observations", "actions", "rewards")}


@pytest.mark.parametrize("task", ["Pendulum-v1", "halfcheetah", "hopper", "CartPole-v1"])
def test_periodic_resets_are_cut_and_irregular_ones_require_a_choice(task):
    truth = record_arrays(task, 4800 if task == "halfcheetah" else 1000)
    arrays, resets = remove_structure(truth), np.flatnonzero((truth["terminals"] | truth["timeouts"])[:-1])
    is_periodic = not truth["terminals"].any()
    if not is_periodic:
        with pytest.raises(InputError, match=rf"{len(resets)} rows \(row {resets[0]}, .*cut_jumps=true"):
            load_dataset(arrays)
    data = load_dataset(arrays, cut_jumps=None if is_periodic else True)
    assert get_transition_set(data) <= get_transition_set(truth)
    assert (len(data), data.row_counts["dropped_reset"]) == (len(truth["rewards"]) - 1 - len(resets), len(resets))
    assert len(load_dataset(arrays, cut_jumps=False)) == len(truth["rewards"]) - 1


@pytest.mark.parametrize("structure", ["time", "episode", "timeouts", "terminals", "next_observations"])
def test_no_row_is_cut_where_the_source_has_structure(structure):
    """The jumps are as regular as resets, but the source says that they are transitions."""
    truth, rows = record_arrays("Pendulum-v1"), np.arange(1000)
    values = {"time": rows, "episode": rows * 0, "next_observations": np.roll(truth["observations"], -1, axis=0)}
    arrays = remove_structure(truth) | {structure: values.get(structure, rows == 999)}
    data = load_dataset(arrays, columns={"time": "time"} if structure == "time" else {}, termination="failure")
    assert np.array_equal(data.next_observations[:999], truth["observations"][1:])


def test_task_step_limit_supplies_the_time_limits_that_terminal_flags_omit():
    truth = record_arrays(task := 'Hopper-v4 {"max_episode_steps": 25}')
    ends = np.flatnonzero(truth["terminals"] | truth["timeouts"])
    lengths = np.diff(ends, prepend=-1)
    is_complete = (truth["terminals"][ends] | (lengths == 25)).repeat(lengths)
    arrays = {key: truth[key][is_complete] for key in ("observations", "actions", "rewards", "terminals")}
    assert not get_transition_set(load_dataset(arrays)) <= get_transition_set(truth)
    assert get_transition_set(load_dataset(arrays, task)) <= get_transition_set(truth)


@pytest.mark.parametrize("seed", range(5))
def test_periodic_set_points_clocks_and_orders_are_kept_without_structure(seed):
    rng, rows = np.random.default_rng(seed), np.arange(1000)
    observations, actions, rewards = (values[0, :1000] for values in simulate_plant(1, 1000, seed))
    orders = np.where(rows % 25 == 24, rng.uniform(40, 60, 1000), 0)
    stock = np.cumsum(np.roll(orders, 1) - rng.uniform(1.5, 2.5, 1000))
    set_points, clocks = rng.uniform(0, 5, (25, 2))[rows // 40], np.c_[rows % 24 / 24, rows // 24 % 7]
    for states, controls in ((np.c_[observations, set_points, clocks], actions), (stock, orders)):
        assert len(load_dataset({"obs": states, "actions": controls, "rewards": rewards})) == 999


def test_neorl_dmsd_loads_every_row(real_data):
    data = load_dataset(real_data / "neorl2" / "DMSD-train.npz")
    assert (len(data), len(data.episode_starts)) == (100_000, 1000)
