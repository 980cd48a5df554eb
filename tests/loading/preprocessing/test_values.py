import numpy as np
import polars as pl
import pytest
from helpers.sources import ARRAY_COLUMNS, COLUMNS, get_steps, make_log, record_arrays, save_arrays, simulate_plant

from cppo_torch import InputError, load_dataset


@pytest.mark.parametrize("suffix", [".hdf5", ".npz", ".parquet"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 9.9e37])
@pytest.mark.parametrize(("key", "column"), [("observations", 2), ("actions", 0), ("rewards", None)])
def test_invalid_number_error_names_file_row_and_column(suffix, value, key, column, tmp_path):
    arrays = record_arrays("Pendulum-v1")
    arrays[key][(17,) if column is None else (17, column)] = value
    name = key if column is None else rf"{key}\[{column}\]"
    if suffix == ".parquet" and np.isnan(value):
        assert load_dataset(save_arrays(tmp_path / "table.parquet", arrays)).row_counts["dropped_missing_value"] == 1
        return
    with pytest.raises(InputError, match=rf"bad{suffix}, row 17, column {name}: "):
        load_dataset(save_arrays(tmp_path / f"bad{suffix}", arrays), columns=ARRAY_COLUMNS)


@pytest.mark.parametrize("cell", ["", "Bad", "I/O Timeout", "NaN", "#N/A", "-9999", "Offline"])
@pytest.mark.parametrize("column", ["x", "u", "r"])
def test_missing_cell_ends_the_episode(cell, column, tmp_path):
    frame = make_log(range(8)).with_columns(pl.col(column).cast(str).replace("3.0", cell))
    frame.write_csv(tmp_path / "log.csv", quote_style="never")
    data = load_dataset(tmp_path / "log.csv", columns=COLUMNS, missing_values=[-9999, "offline"])
    starts = [0, 1, 4, 5, 6] if column == "x" else [0, 1, 2, 4, 5, 6]
    assert get_steps(data) == [(start, start + 1) for start in starts] and data.rewards.tolist() == starts
    assert len(data.episode_starts) == 2 and "(line 5)" in data.notes[0]


def test_terminal_row_with_only_an_observation_is_the_final_state():
    frame = make_log(range(3), u=[1.0, 2, None], r=[0.0, 5, None], done=[0, 0, 1])
    data = load_dataset(frame, columns=COLUMNS)
    assert data.rewards.tolist() == [0, 5] and data.terminals.tolist() == [False, True]


def test_terminal_row_needs_no_stored_successor():
    data = load_dataset(make_log(range(3), next_x=[1.0, 2, None], done=[0, 0, 1]), columns=COLUMNS)
    assert data.has_next_observation.tolist() == [True, True, False] and np.isfinite(data.next_observations).all()


def test_empty_column_is_named():
    with pytest.raises(InputError, match="column u is missing in 3 rows"):
        load_dataset(make_log(range(3), u=[None] * 3), columns=COLUMNS)


@pytest.mark.parametrize(("value", "rows"), [(1e25, [17]), (3e5, [17, 40]), (-9999, [17]), (-999.25, range(17, 60))])
def test_outlier_is_reported_by_row(value, rows):
    observations, actions, rewards = (values[0, :300] for values in simulate_plant(1, 300))
    arrays = {"observations": observations.astype(np.float32), "actions": actions, "rewards": rewards}
    arrays["observations"][rows, 1] = value
    with pytest.raises(InputError, match=r"row 17.*column observations\[1\].*missing_values="):
        load_dataset(arrays)
    assert load_dataset(arrays, missing_values=[value]).row_counts["dropped_missing_value"] == len(rows)
    assert len(load_dataset(arrays, outlier_ratio=None, cut_jumps=False)) == 299
    assert np.isfinite(arrays["observations"]).all()


def test_heavy_tails_rare_orders_and_large_penalties_are_not_outliers():
    rng = np.random.default_rng(0)
    is_rare = rng.random(2000) < 0.01
    frame = make_log(range(2000), x=rng.lognormal(0, 3, 2000), u=90.0 * is_rare, r=rng.random(2000) - 1e4 * is_rare)
    assert len(load_dataset(frame, columns=COLUMNS)) == 1999


def test_sentinel_in_a_final_successor_is_reported():
    arrays = record_arrays("Pendulum-v1")
    arrays["next_observations"][199, 2] = -9999
    with pytest.raises(InputError, match=r"row 199, column next observations\[2\]: -9999"):
        load_dataset(arrays)
    assert len(load_dataset(arrays, missing_values=[-9999])) == 999
