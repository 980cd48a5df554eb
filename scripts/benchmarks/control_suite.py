"""Train on the control suite, and print a Markdown table of returns.

    python scripts/benchmarks/control_suite.py results.jsonl --plants kiln tank --seeds 0 1 2 --set steps=6000

Each finished run appends a line to the results file. A run whose plant, seed, algorithm, overrides and label are
already there is skipped. A seed selects both the log and the training run.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from statistics import fmean
from typing import Any

from omegaconf import OmegaConf

import cppo_torch as cppo
from cppo_torch.algos import find_algorithm
from cppo_torch.config.validation import validate_config
from cppo_torch.suite import NEORL2_TASKS, PLANTS

type Record = dict[str, Any]

RUN_KEYS = ("plant", "seed", "algo", "overrides", "label")


def run_training(run: Record, neorl2_directory: Path, runs_directory: Path | None) -> Record:
    """Train one policy and evaluate it. `seconds` and `cpu_seconds` cover `cppo.train` alone."""
    name, settings = run["plant"], dict(run["overrides"])
    algorithm = validate_config(find_algorithm(run["algo"]), settings.pop("algo", {}), "algo.")
    task = (PLANTS | NEORL2_TASKS)[name]
    log = task.generate_log(run["seed"]) if name in PLANTS else task.load_log(neorl2_directory)
    data = cppo.load_dataset(log, **task.load_options | settings.pop("data", {}))
    prefix = f"{name}-{run['algo']}-{run['seed']}-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=runs_directory, delete=not runs_directory) as directory:
        start, cpu_start = time.perf_counter(), time.process_time()
        result = cppo.train(algorithm, data, out=directory, **{"progress": False, **settings, "seed": run["seed"]})
        times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
        policy = cppo.load_policy(directory)
    if name in PLANTS:
        returns = task.evaluate_policy(policy, history=policy.spec.history)
        logged, best = task.evaluate_logged_controller().mean(), task.evaluate_best_controller().mean()
    else:
        returns = task.evaluate_policy(policy)
        logged, best = task.compute_logged_return(neorl2_directory), task.reference_returns[1]
    return run | {"return": returns.mean(), "logged": logged, "best": best, **times, "result": result}


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def find_record(records: list[Record], run: Record) -> Record | None:
    return next((record for record in records if all(record[key] == run[key] for key in RUN_KEYS)), None)


def format_table(records: list[Record]) -> str:
    """One row for each plant. The mean of the gap closed leaves out NeoRL-2's tasks."""
    lines = [
        "| Plant | Seeds | Returns | Logged | Best known | Gap closed | Worst vs logged | Scores | Seconds a run |",
        "|---|---|---|--:|--:|--:|--:|---|--:|",
    ]
    gap_fractions = []
    for name in dict.fromkeys(record["plant"] for record in records):
        runs = [record for record in records if record["plant"] == name]
        returns, logged, best = [run["return"] for run in runs], runs[0]["logged"], runs[0]["best"]
        gap_fraction = (fmean(returns) - logged) / (best - logged)
        if name in PLANTS:
            gap_fractions.append(gap_fraction)
        scores = map(NEORL2_TASKS[name].compute_score, returns) if name in NEORL2_TASKS else ()
        cells = [
            name,
            ", ".join(str(run["seed"]) for run in runs),
            ", ".join(f"{value:.1f}" for value in returns),
            f"{logged:.1f}",
            f"{best:.1f}",
            f"{gap_fraction:.0%}",
            f"{(min(returns) - logged) / abs(logged):+.1%}",
            ", ".join(f"{score:.1f}" for score in scores),
            f"{fmean(run['seconds'] for run in runs):.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    if gap_fractions:
        lines += ["", f"Mean gap closed on {len(gap_fractions)} of {len(PLANTS)} plants: {fmean(gap_fractions):.0%}"]
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the JSON Lines file of finished runs")
    parser.add_argument("--plants", nargs="+", choices=[*PLANTS, *NEORL2_TASKS], help="default: all that have data")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="default: 0 1 2")
    parser.add_argument("--algo", default="cppo", help="default: cppo")
    parser.add_argument(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="overrides: keywords of train, algo.KEY for the algorithm, and data.KEY for load_dataset",
    )
    parser.add_argument("--label", default="", help="distinguishes runs with equal settings, such as two code versions")
    parser.add_argument("--workers", type=int, default=os.process_cpu_count(), help="default: one for each CPU")
    parser.add_argument("--runs", type=Path, help="keep the run directories in this directory")
    parser.add_argument("--neorl2", type=Path, help="the directory of NeoRL-2's files; default: $CPPO_TEST_DATA/neorl2")
    arguments = parser.parse_args()
    directory = arguments.neorl2 or Path(os.environ.get("CPPO_TEST_DATA", ""), "neorl2")
    available = [*PLANTS, *(name for name, task in NEORL2_TASKS.items() if task.get_log_path(directory).is_file())]
    for name in arguments.plants or (NEORL2_TASKS if arguments.neorl2 else ()):
        if name not in available:
            parser.error(f"{NEORL2_TASKS[name].get_log_path(directory)} does not exist; set --neorl2 to its directory")
    if arguments.workers < 1:
        parser.error(f"--workers must be at least 1, not {arguments.workers}")
    arguments.plants, arguments.neorl2 = arguments.plants or available, directory
    return arguments


def main() -> int:
    arguments = parse_arguments()
    overrides = OmegaConf.to_container(OmegaConf.from_dotlist(arguments.set))
    runs = [
        {"plant": name, "seed": seed, "algo": arguments.algo, "overrides": overrides, "label": arguments.label}
        for seed in dict.fromkeys(arguments.seeds)
        for name in dict.fromkeys(arguments.plants)
    ]
    for directory in filter(None, (arguments.results.parent, arguments.runs)):
        directory.mkdir(parents=True, exist_ok=True)
    records, exit_status = read_records(arguments.results), 0
    with arguments.results.open("a") as file, ProcessPoolExecutor(arguments.workers) as pool:
        futures = {
            pool.submit(run_training, run, arguments.neorl2, arguments.runs): f"{run['plant']}, seed {run['seed']}"
            for run in runs
            if not find_record(records, run)
        }
        try:
            for future in as_completed(futures):
                if error := future.exception():
                    exit_status = 1
                    print(f"{futures[future]} failed: {type(error).__name__}: {error}", file=sys.stderr)
                    if not isinstance(error, cppo.InputError):
                        print(error.__cause__, file=sys.stderr)  # the worker's traceback
                    continue
                records.append(future.result())
                print(json.dumps(records[-1]), file=file, flush=True)
                print(f"{futures[future]}: return {records[-1]['return']:.1f}", file=sys.stderr)
        except KeyboardInterrupt:
            pool.kill_workers()
            exit_status = 130
    print(format_table([record for run in runs if (record := find_record(records, run))]))
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
