"""Label each run with its dataset and method. Runs with both labels equal are the seeds of one table cell."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from cppo_torch.reporting.records import Run, is_generated, read_runs

STATUS_PRIORITY = ("finished", "failed", "unfinished")


def find_runs(root: Path) -> list[Run]:
    """Return the labeled runs under `root`, sorted by dataset, method and seed."""
    runs = read_runs(root)
    readable_runs = [run for run in runs if run.status != "damaged"]
    label_datasets(readable_runs)
    resolve_early_failures(readable_runs)
    label_methods(readable_runs)
    mark_duplicates(readable_runs)
    return sorted(runs, key=lambda run: (run.dataset, run.method, run.seed or 0))


def group_runs[K: Hashable](runs: Iterable[Run], get_key: Callable[[Run], K]) -> dict[K, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[get_key(run)].append(run)
    return groups


def label_datasets(runs: list[Run]) -> None:
    """Use the file's name if it is unique, else its path; then the data's hash, if the source has several versions."""
    sources = find_canonical_sources(runs)
    paths_by_name = defaultdict(set)
    for source in sources.values():
        paths_by_name[Path(source).name].add(source)
    for source, group in group_runs(runs, lambda run: sources[run.source]).items():
        label = Path(source).name if len(paths_by_name[Path(source).name]) == 1 else source
        is_versioned = has_several_versions(source, group)
        for run in group:
            run.dataset = f"{label} #{run.data_hash[:6]}" if is_versioned and run.data_hash else label


def find_canonical_sources(runs: list[Run]) -> dict[str, str]:
    """Map each source to the shortest one that names the same path or has the same data hash."""
    canonical = {run.source: run.source for run in runs}
    by_path = group_runs(runs, lambda run: os.path.abspath(os.path.expanduser(run.source)))
    by_hash = group_runs((run for run in runs if run.data_hash), lambda run: run.data_hash)
    for group in (*by_path.values(), *by_hash.values()):
        spellings = {canonical[run.source] for run in group}
        shortest = min(sorted(spellings), key=len)
        canonical = {source: shortest if value in spellings else value for source, value in canonical.items()}
    return canonical


def has_several_versions(source: str, runs: list[Run]) -> bool:
    """Return whether the hashes differ. `history` changes the hash, and so may the seed of data made in memory."""
    groups = group_runs(runs, lambda run: (run.settings["history"], is_generated(source) and run.seed))
    return any(len({run.data_hash for run in group} - {None}) > 1 for group in groups.values())


def resolve_early_failures(runs: list[Run]) -> None:
    """Give a job that failed before loading its data the settings of a matching run, preferring one of another seed.

    Such a job recorded null for each setting whose default depends on the data.
    """
    for group in group_runs(runs, lambda run: (run.algo, run.dataset)).values():
        started_runs = [run for run in group if run.data_hash]
        nullable_keys = {key for run in started_runs for key, value in run.settings.items() if value is None}
        for failure in (run for run in group if not run.data_hash):
            known_settings = {
                key: value
                for key, value in failure.settings.items()
                if value is not None or key in nullable_keys or key.startswith("algo.")
            }
            matches = [run.settings for run in started_runs if known_settings.items() <= run.settings.items()]
            with_same_seed = [run.settings for run in started_runs if run.seed == failure.seed]
            failure.settings = min(matches, key=with_same_seed.__contains__, default=failure.settings)


def label_methods(runs: list[Run]) -> None:
    """Use the algorithm's name, with each setting that differs among its runs on one dataset."""
    varying_keys = defaultdict(set)
    for (algo, _), group in group_runs(runs, lambda run: (run.algo, run.dataset)).items():
        for key in {key for run in group for key in run.settings}:
            if len({json.dumps(run.settings.get(key)) for run in group}) > 1:
                varying_keys[algo].add(key)
    for run in runs:
        run.method = " ".join([run.algo, *(f"{key}={run.settings.get(key)}" for key in sorted(varying_keys[run.algo]))])


def mark_duplicates(runs: list[Run]) -> None:
    """Count one run for each dataset, method and seed: a finished one if possible, with the most episodes."""
    for group in group_runs(runs, lambda run: (run.dataset, run.method, run.seed)).values():
        counted_run, *duplicates = sorted(
            group, key=lambda run: (STATUS_PRIORITY.index(run.status), -len(run.result.get("returns") or ()))
        )
        for run in duplicates:
            run.status, run.error = "duplicate", f"same dataset, settings and seed as {counted_run.directory}"
