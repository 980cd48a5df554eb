import numpy as np
import polars as pl
import pytest
from helpers.sources import COLUMNS, get_steps, make_log, record_arrays, save_arrays

from cppo_torch import InputError, load_dataset


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"histroy": 2}, "unknown setting histroy; did you mean history"),
        ({"columns": {"action": ["u"]}}, "unknown setting columns.action;"),
        ({"history": 0}, "history=0 must be"),
        ({"cut_jumps": "false"}, "cut_jumps='false' must be a valid boolean"),
        ({"columns": {"tag": "name"}}, "columns.tag"),
        ({"period": 0.1}, "period=0.1 needs a time column"),
        ({"termination": "fall"}, "termination='fall' must be one of"),
        ({"angles": ["theta"]}, "'theta' in angles="),
        ({"action_low": -1}, r"row \d+, column actions\[0\]: .* is below action_low"),
        ({"action_high": [1, 2]}, "a list of 1"),
        ({"discrete": True}, "row 0, column actions.* is not a whole number"),
        ({"reward": lambda o, a, n: o}, r"returned shape \(1000, 3\)"),
        ({"reward": lambda o, a: o}, "the reward function failed"),
        ({"reward": lambda o, a, n: np.full(len(o), np.nan)}, "row 0, column reward"),
        ({"reward": "r"}, "for a column, set columns.reward"),
    ],
)
def test_invalid_settings_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(record_arrays("Pendulum-v1"), **options)


def test_reloaded_dataset_preserves_its_spec():
    frame = make_log(range(4), end=[0, 0, 0, 1])
    data = load_dataset(frame, columns=COLUMNS | {"terminal": "end"}, angles="x", termination="goal", action_high=9)
    twice = load_dataset([data, data])
    assert twice.spec == data.spec and twice.has_next_observation.tolist() == 2 * data.has_next_observation.tolist()


def generate_log(rng):
    """Return rows of interleaved plants with set points, clocks, spikes, trips, gaps and blanks, and the true steps."""
    systems, expected = [], set()
    for system in range(rng.integers(1, 4)):
        count = int(rng.integers(150, 300))
        times = np.cumsum(np.where(rng.random(count) < 0.02, 7, 1))
        set_points = rng.uniform(0, 5, (count, 2))[np.arange(count) // 25]
        actions, states = rng.uniform(-1, 1, count), np.zeros((count, 2))
        for row in range(count - 1):
            is_trip = rng.random() < 0.02
            states[row + 1] = 0 if is_trip else states[row] + [0.1, 0.05 + 0.02 * actions[row]]
        states[rng.integers(count, size=3), 0] += 20
        identifiers = 1000.0 * system + np.arange(count)
        observations = np.column_stack([identifiers, states, set_points, times % 24])
        is_blank = rng.random(count) < 0.02
        observations[is_blank, 1] = np.nan
        is_step = (np.diff(times) == 1) & ~is_blank[:-1] & ~is_blank[1:]
        expected |= {(value, value + 1) for value in identifiers[:-1][is_step]}
        frame = pl.DataFrame(observations, list("xabcde"), orient="row")
        systems.append(frame.with_columns(t=times, u=actions, r=actions, unit=pl.lit(f"unit {system}")))
    frame = pl.concat(systems).sort(pl.col("t") // int(rng.integers(1, 6)), maintain_order=True)
    return (frame.reverse() if rng.random() < 0.3 else frame), expected


@pytest.mark.parametrize("seed", range(40))
def test_every_true_transition_is_kept_and_every_row_is_counted(seed, tmp_path):
    frame, expected = generate_log(np.random.default_rng(seed))
    frame.fill_nan(None).write_csv(tmp_path / "log.csv")
    data = load_dataset(tmp_path / "log.csv", columns=COLUMNS | {"observations": list("xabcde"), "episode": "unit"})
    assert sorted(get_steps(data)) == sorted(expected)
    missing_count = frame["a"].is_nan().sum()
    expected_counts = {
        "read": len(frame),
        "kept": len(expected),
        "dropped_missing_value": missing_count,
        "dropped_no_successor": len(frame) - len(expected) - missing_count,
    }
    assert data.row_counts == {key: count for key, count in expected_counts.items() if count}


@pytest.mark.parametrize("suffix", [".hdf5", ".npz", ".parquet"])
def test_max_rows_reads_a_prefix_within_the_size_limit(suffix, tmp_path):
    arrays = record_arrays("Pendulum-v1")
    paths = [save_arrays(tmp_path / f"{name}{suffix}", arrays) for name in "ab"]
    data = load_dataset(paths, max_rows=250, max_gigabytes=2e-5)
    assert np.array_equal(data.next_observations, arrays["next_observations"][:250])
    assert load_dataset(paths, max_rows=1100).row_counts == {"read": 2000, "kept": 1100, "dropped_max_rows": 900}


def test_subset_end_is_not_a_termination(tmp_path):
    make_log(range(20), episode=np.arange(20) // 5).write_csv(tmp_path / "log.csv")
    data = load_dataset(tmp_path / "log.csv", columns=COLUMNS, max_rows=8, episode_end="terminal")
    assert data.terminals.tolist() == [False] * 4 + [True, False, False]
