"""Time `load_dataset` beside a bare read of the same file, and measure its peak memory. Needs Linux.

    python scripts/benchmarks/loading.py --rows 1000000 10000000

The rows are random HalfCheetah episodes, repeated with slightly different scales so that they do not compress.
A bare read is the library's own call that gives NumPy arrays. Each measurement is a fresh process that has already read
a small file, with the file in the page cache; the time is the least of several.
Memory is the rise in the process's peak resident size, as a multiple of the loaded dataset's arrays.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import polars as pl

from cppo_torch.loading import load_dataset
from cppo_torch.simulation.collection import collect

FORMATS = {
    "hdf5": "plain.hdf5",
    "hdf5-gzip": "gzip.hdf5",  # as D4RL ships its files
    "hdf5-no-next": "no-next.hdf5",
    "npz": "plain.npz",
    "parquet": "logs.parquet",
    "csv": "logs.csv",
}
COLUMNS = {
    "observations": [f"o{index}" for index in range(17)],
    "actions": [f"a{index}" for index in range(6)],
    "reward": "reward",
    "terminal": "terminal",
    "truncation": "timeout",
}


def make_arrays(row_count: int) -> dict[str, np.ndarray]:
    data = collect("halfcheetah", 10_000)
    keys = ("observations", "actions", "rewards", "next_observations", "terminals")
    arrays = {key: getattr(data, key) for key in keys} | {"timeouts": data.truncations}
    arrays = {key: np.resize(values, (row_count, *values.shape[1:])) for key, values in arrays.items()}
    scales = np.random.default_rng(0).uniform(0.99, 1, row_count // len(data) + 1).repeat(len(data))[:row_count]
    for key in keys[:4]:
        arrays[key].T[...] *= scales.astype(np.float32)
    return arrays


def write_file(path: Path, arrays: dict[str, np.ndarray]) -> None:
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            for key in arrays.keys() - ({"next_observations"} if path.stem == "no-next" else set()):
                file.create_dataset(key, data=arrays[key], compression=1 if path.stem == "gzip" else None)
    else:
        named = dict(zip(COLUMNS["observations"], arrays["observations"].T, strict=True))
        named |= dict(zip(COLUMNS["actions"], arrays["actions"].T, strict=True))
        frame = pl.DataFrame(named | {key: arrays[f"{key}s"] for key in ("reward", "terminal", "timeout")})
        frame.write_csv(path) if path.suffix == ".csv" else frame.write_parquet(path)


def read_with_library(path: Path) -> list[np.ndarray]:
    if path.suffix == ".npz":
        return list(np.load(path).values())
    if path.suffix == ".hdf5":
        with h5py.File(path) as file:
            return [array[()] for array in file.values()]
    frame = pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)
    return [frame.select(names).to_numpy() for names in COLUMNS.values()]


def get_resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure_load(side: str, path: Path) -> dict[str, float]:
    before, start, cpu_start = get_resident_bytes("VmRSS"), time.perf_counter(), time.process_time()
    if side == "bare":
        arrays = read_with_library(path)
    else:
        data = load_dataset(path, "halfcheetah", columns=COLUMNS if path.stem == "logs" else None)
        arrays = [value for value in vars(data).values() if isinstance(value, np.ndarray)]
    times = {"wall": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
    return times | {"memory": (get_resident_bytes("VmHWM") - before) / sum(array.nbytes for array in arrays)}


def compare_loaders(path: Path, repeats: int) -> str:
    runs: dict[str, list[dict[str, float]]] = {"bare": [], "loader": []}
    for side in list(runs) * repeats:
        output = subprocess.check_output([sys.executable, __file__, "--measure", side, str(path)])
        runs[side].append(json.loads(output))
    bare, loader = ({clock: min(run[clock] for run in runs[side]) for clock in ("wall", "cpu")} for side in runs)
    ratios = [loader["wall"] / bare["wall"], loader["cpu"] / bare["cpu"], max(run["memory"] for run in runs["loader"])]
    return f"{bare['wall']:.3f} | {loader['wall']:.3f} | {loader['cpu']:.3f} | " + " | ".join(
        f"{ratio:.1f}" for ratio in ratios
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        side, path = options.measure[0], Path(options.measure[1])
        measure_load(side, path.parent / "small" / path.name)  # so that neither side is timed on its imports
        print(json.dumps(measure_load(side, path)))
        return
    print("| Format | Rows | Bare read, s | Loader, s | Loader CPU, s | Time ratio | CPU ratio | Memory ratio |")
    print("|" + "---|" * 8)
    for rows in options.rows:
        arrays = make_arrays(rows)
        for name in options.formats:
            with tempfile.TemporaryDirectory() as directory:
                Path(directory, "small").mkdir()
                write_file(
                    Path(directory, "small", FORMATS[name]), {key: values[:2000] for key, values in arrays.items()}
                )
                write_file(Path(directory, FORMATS[name]), arrays)
                print(
                    f"| {name} | {rows:,} | {compare_loaders(Path(directory, FORMATS[name]), options.repeats)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
