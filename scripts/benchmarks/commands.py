"""Seconds that each command takes, beside its Python call, on random HalfCheetah data of several sizes.

    python scripts/benchmarks/commands.py --rows 10000 1000000

A command is a fresh process. The Python call runs in this one, after a warm-up on tiny data, and loads the data
itself. Fits and training are shortened and are the same at every size, so only the cost of the rows grows.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import cppo_torch as cppo
from cppo_torch.data.chunks import count_cores

TASK = "halfcheetah"
MODEL = {"steps": 100, "cache": False}
JUDGE = {"model": MODEL, "progress": False}
DATA = f"data=data.hdf5 task={TASK}"


def load_data() -> cppo.Dataset:
    return cppo.load_dataset("data.hdf5", task=TASK)


def format_model_arguments(prefix: str) -> str:
    return " ".join(f"{prefix}model.{key}={value}" for key, value in MODEL.items())


def build_jobs(row_count: int) -> dict[str, tuple[str, Callable[[], object]]]:
    """Return each job's command line and Python call. Later ones read what the earlier commands wrote."""
    return {
        "collect": (
            f"collect {TASK} rows={row_count} out=data.hdf5",
            lambda: cppo.collect(TASK, row_count, workers=count_cores()),
        ),
        "inspect": (f"inspect data.hdf5 task={TASK}", load_data),
        "train": (
            f"train {DATA} out=runs/a steps=1000 {format_model_arguments('')}",
            lambda: cppo.train(cppo.CPPO(), load_data(), "runs/b", steps=1000, model=MODEL, progress=False),
        ),
        "resume a finished run": ("resume runs/a", lambda: cppo.resume("runs/a")),
        "evaluate": ("evaluate runs/a", lambda: cppo.evaluate("runs/a")),
        "evaluate on data": (
            f"evaluate runs/a {DATA} video=false {format_model_arguments('judge.')}",
            lambda: cppo.evaluate("runs/a", data=load_data(), out="evaluation", video=False, judge=JUDGE),
        ),
        "rank": (
            f"rank runs {DATA} {format_model_arguments('judge.')}",
            lambda: cppo.rank("runs", load_data(), judge=JUDGE),
        ),
        "export": ("export runs/a a.onnx", lambda: cppo.export("runs/a", "b.onnx")),
        "report": ("report runs", lambda: cppo.report("runs")),
    }


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_command(arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "cppo_torch", *arguments.split()], check=True, capture_output=True)


def measure_jobs(row_count: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return {
            job: f"{measure_seconds(partial(run_command, arguments)):.2f} | {measure_seconds(python_call):.2f}"
            for job, (arguments, python_call) in build_jobs(row_count).items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000])
    sizes = parser.parse_args().rows
    measure_jobs(200)
    columns = [measure_jobs(row_count) for row_count in sizes]
    print("| Job |", *(f"{row_count:,} rows: command | Python |" for row_count in sizes))
    print("|---|" + "---|---|" * len(sizes))
    for job in columns[0]:
        print(f"| {job} |", *(f"{column[job]} |" for column in columns))
    print(f"`cppo --help`: {measure_seconds(partial(run_command, '--help')):.2f}")


if __name__ == "__main__":
    main()
