import gzip
import tracemalloc

import h5py
import numpy as np
import pytest
from helpers.sources import ARRAY_COLUMNS, COLUMNS, make_log, record_arrays, save_arrays

from cppo_torch import InputError, load_dataset


def test_size_is_checked_before_allocation(tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for key, shape in {"observations": (10**10, 17), "actions": (10**10, 6), "rewards": (10**10,)}.items():
            file.create_dataset(key, shape, "f4", chunks=True)
    tracemalloc.start()
    with pytest.raises(InputError, match=r"1\.64e\+03 GB, over the limit of 8 GB"):
        load_dataset(tmp_path / "huge.hdf5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("suffix", [".npz", ".parquet"])
def test_size_limit_applies_to_loaded_arrays(suffix, tmp_path):
    with pytest.raises(InputError, match="over the limit"):
        load_dataset(
            save_arrays(tmp_path / f"a{suffix}", record_arrays("Pendulum-v1")),
            columns=ARRAY_COLUMNS,
            max_gigabytes=1e-5,
        )


def test_text_counts_toward_the_size_limit(tmp_path):
    frame = make_log(range(200), episode=["x" * 50_000] * 200)
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ipc(tmp_path / "a.feather", compression="zstd")
    frame.write_csv(tmp_path / "a.csv")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(frame.write_csv().encode(), 1))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(actions=np.zeros(200), rewards=np.zeros(200))
        file.create_dataset("observations", (200,), "S50000")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"over the limit of 0\.005 GB"):
            load_dataset(path, columns=None if path.suffix == ".h5" else COLUMNS, max_gigabytes=0.005)
