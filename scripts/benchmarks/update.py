"""Milliseconds a policy update, including rollouts and adversary steps, after a warmup.

The data is tile_dataset to each size. Further arguments are `cppo train` settings:

    python scripts/benchmarks/update.py halfcheetah-medium-v2.hdf5 --rows 50000 -- task=halfcheetah threads=2
"""

import argparse
import tempfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from torch.utils.benchmark import Timer
from torch.utils.flop_counter import FlopCounterMode

import cppo_torch as cppo
from cppo_torch.algos import Algorithm
from cppo_torch.cli.train import CONFIGS, register_configs, select_fields
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.dynamics.trainer import DynamicsTrainer
from cppo_torch.loading.pipeline import load_from_config
from cppo_torch.nn.device import DeviceContext
from cppo_torch.storage.metrics import read_metrics
from cppo_torch.training.learner import Learner
from cppo_torch.training.run import build_run_record
from cppo_torch.training.scheduler import run_alone

UPDATES_PER_PERIOD = 1000


def tile_dataset(data: cppo.Dataset, rows: int) -> cppo.Dataset:
    arrays = {item.name: getattr(data, item.name) for item in fields(data) if item.type is np.ndarray}
    return replace(data, **{name: array[np.arange(rows) % len(data)] for name, array in arrays.items()})


def count_megaflops(algorithm: Algorithm, data: cppo.Dataset, settings: dict) -> float:
    """Return the MFLOP of one update's matrix products, with the rollouts amortized."""
    resolved = validate_config(
        TrainConfig, build_run_record(algorithm, data, settings | {"device": "cpu", "compile": False})["settings"]
    )
    context = DeviceContext.from_config(resolved)
    fit = DynamicsTrainer(data, resolved.model, context, resolved.seed)
    learner = Learner(algorithm, fit.dynamics, fit.data, resolved, context)
    learner.pretrain()
    with FlopCounterMode(display=False) as counter:
        run_alone(learner.run_iteration())
    return counter.get_total_flops() / int(learner.step_count) / 1e6


def measure_gigaflops(dtype: torch.dtype, threads: int) -> float:
    """Return the processor's GFLOP/s on a large matrix product."""
    square = torch.randn(1024, 1024).to(dtype)
    timer = Timer("square @ square", globals={"square": square}, num_threads=threads)
    return 2 * 1024**3 / timer.blocked_autorange().median / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000])
    parser.add_argument("--periods", type=int, default=3, help=f"of {UPDATES_PER_PERIOD} updates, after one to warm up")
    parser.add_argument("settings", nargs="*")
    options = parser.parse_intermixed_args()
    overrides = [
        "model.steps=60",
        "model.cache=false",
        "sac.bc_pretrain_steps=100",
        "sac.critic_warmup_steps=0",
        "eval.episodes=0",
    ]
    overrides += [
        f"steps={UPDATES_PER_PERIOD * (options.periods + 1)}",
        f"data='{options.data}'",
        "progress=false",
        "verdict=false",
    ]
    register_configs()
    with initialize_config_dir(str(CONFIGS)):
        config = OmegaConf.to_object(compose("train", overrides + options.settings))
    data = load_from_config(config)
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as out:
            cppo.train(config.algo, tile_dataset(data, rows), out, **select_fields(config, TrainConfig))
            metric_rows = read_metrics(Path(out, "metrics.jsonl"))
        ends = [row["seconds"] for row in metric_rows if row.get("policy/update", 1) % UPDATES_PER_PERIOD == 0]
        print(f"{rows:>9,} rows: {np.diff(ends).round(2)} ms an update")
    rates = (f"{measure_gigaflops(dtype, config.threads):.0f} in {dtype}" for dtype in (torch.float32, torch.bfloat16))
    work = count_megaflops(config.algo, data, select_fields(config, TrainConfig))
    print(f"{work:.0f} MFLOP an update; the processor's GFLOP/s are {' and '.join(rates)}")


if __name__ == "__main__":
    main()
