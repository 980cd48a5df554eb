import gzip

import numpy as np
import polars as pl
import pytest
from helpers.sources import ARRAY_COLUMNS, COLUMNS, get_steps, make_log, record_arrays, save_arrays, simulate_plant

from cppo_torch import InputError, load_dataset


@pytest.mark.parametrize("suffix", [".hdf5", ".npz", ".parquet"])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.99])
def test_empty_or_truncated_file_is_rejected(suffix, fraction, tmp_path):
    path = save_arrays(tmp_path / f"partial{suffix}", record_arrays("Pendulum-v1"))
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=f"partial{suffix}: .*(empty|truncated)"):
        load_dataset(path, columns=ARRAY_COLUMNS)


def test_pickles_are_never_loaded(tmp_path):
    class PickledCall:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    arrays = record_arrays("Pendulum-v1")
    np.savez(tmp_path / "unused.npz", **arrays, infos=np.array([PickledCall()]))
    np.savez(tmp_path / "used.npz", **arrays | {"rewards": np.array([PickledCall()] * 1000)})
    assert len(load_dataset(tmp_path / "unused.npz")) == 1000
    with pytest.raises(InputError, match="pickled"):
        load_dataset(tmp_path / "used.npz")
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("hopper-medum-v2", "did you mean hopper-medium-v2"), ("a/b-v0", "minari download a/b-v0"), ("x.csv", "no such")],
)
def test_unknown_source_error_suggests_a_fix(name, message):
    with pytest.raises(InputError, match=message):
        load_dataset(name)


def test_episodes_never_span_files(tmp_path):
    for name, times in {"a": range(3), "b": range(3, 6), "c": range(0, 30, 10)}.items():
        make_log(times).write_csv(tmp_path / f"{name}.csv")
    for source in (tmp_path / "[ab].csv", [tmp_path / "a.csv", str(tmp_path / "b.csv")]):
        assert get_steps(load_dataset(source, columns=COLUMNS)) == [(0, 1), (1, 2), (3, 4), (4, 5)]
    with pytest.raises(InputError, match=r"c.csv steps every 10 s, but .*a.csv every 1 s"):
        load_dataset(tmp_path, columns=COLUMNS)


def test_directory_reads_every_table_and_lists_other_entries(tmp_path):
    directory = tmp_path / "données [2024]"
    (directory / "old").mkdir(parents=True)
    (directory / "metadata.json").write_text("{}")
    make_log([0, 1]).write_csv(directory / "a.csv")
    (directory / "b.csv.gz").write_bytes(gzip.compress(make_log([2, 3]).write_csv().encode()))
    make_log([4, 5]).write_excel(directory / "c.xlsx")
    data = load_dataset(directory, columns=COLUMNS)
    assert get_steps(data) == [(0, 1), (2, 3), (4, 5)] and "metadata.json, old/" in data.notes[0]
    assert len(load_dataset(directory / "*.csv", columns=COLUMNS)) == 1
    (directory / "c.xlsx").write_text("not a workbook")
    with pytest.raises(InputError, match=r"c\.xlsx: cannot be read as a spreadsheet"):
        load_dataset(directory, columns=COLUMNS)


def test_lerobot_directory_gives_episodes_and_period(tmp_path):
    observations, actions, _ = simulate_plant(2)
    (tmp_path / "data/chunk-000").mkdir(parents=True)
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text('{"fps": 20}')
    columns = {"observation.state": observations[:, :-1].reshape(-1, 2), "action": actions.reshape(-1, 1)}
    frame = pl.DataFrame(columns | {"episode_index": np.arange(100) // 50})
    frame.write_parquet(tmp_path / "data/chunk-000/file-000.parquet")
    data = load_dataset(tmp_path, reward=lambda observations, *_: observations[:, 0])
    assert np.array_equal(data.next_observations, observations[:, 1:-1].reshape(-1, 2)) and data.spec.period == 0.05
