"""Measure how often the verdict and the selection are right, against true values from the simulators.

    python scripts/benchmarks/offline_evaluation.py DATA_DIRECTORY OUT [--seed 0] [--only NAME ...]

DATA_DIRECTORY holds d4rl-10k/, dope-policies/ and neorl2/. Finished runs and records are kept in OUT, so the same
command resumes a measurement. Delete its records/ after a change to the evaluator.
"""

import argparse
import copy
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cppo_torch as cppo
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.training import DynamicsConfig
from cppo_torch.dynamics.serialization import restore_fit
from cppo_torch.dynamics.trainer import DynamicsTrainer
from cppo_torch.evaluation.offline.evaluator import OfflineEvaluator
from cppo_torch.evaluation.offline.returns import ReturnDefinition
from cppo_torch.evaluation.offline.selection import CLONE_NAME, select_policy
from cppo_torch.nn.device import DeviceContext
from cppo_torch.policies.loader import PolicySource, open_policy
from cppo_torch.policies.policy import Policy
from cppo_torch.reporting.formats import Table, format_markdown
from cppo_torch.simulation.episodes import collect_episode_rewards
from cppo_torch.storage import json_files, tensor_files
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.suite import NEORL2_TASKS, PLANTS
from cppo_torch.suite.neorl2 import DoubleMassSpringDamper, SafetyHalfCheetah
from cppo_torch.suite.simulator import EVALUATION_EPISODES, EVALUATION_SEED, BatchedPolicy, Simulator

type Record = dict[str, Any]

QUALITIES = ("medium", "medium-replay", "medium-expert")
SLICES = [f"{robot}-{quality}" for robot in ("hopper", "walker2d", "halfcheetah") for quality in QUALITIES]
NARROW = "halfcheetah-narrow"  # 10,000 rows of DOPE's best policy
DATASETS = [*PLANTS, *NEORL2_TASKS, *SLICES, NARROW]
SIMULATORS: dict[str, Simulator] = {**PLANTS, "DMSD": DoubleMassSpringDamper()}
DOPE_INDICES = (2, 8)
MUJOCO_EPISODES = 12
WEIGHT_NOISE, ACTION_BIAS = 0.4, 0.25  # of a layer's std, and before the actor's tanh


def get_dope_path(directory: Path, task: str, index: int) -> Path:
    return directory / "dope-policies" / f"{task.removesuffix('2d')}_online_{index}.npz"


def load_data(name: str, directory: Path, seed: int) -> cppo.Dataset:
    if name in PLANTS:
        return cppo.load_dataset(PLANTS[name].generate_log(seed), **PLANTS[name].load_options)
    if name in NEORL2_TASKS:
        return cppo.load_dataset(NEORL2_TASKS[name].load_log(directory / "neorl2"), **NEORL2_TASKS[name].load_options)
    if name == NARROW:
        return cppo.collect("halfcheetah", 10_000, get_dope_path(directory, "halfcheetah", 10), seed=seed)
    return cppo.load_dataset(directory / "d4rl-10k" / f"{name}-v2.hdf5", task=name.split("-")[0])


def load_fit(run: RunDirectory, data: cppo.Dataset, settings: OfflineEvaluationConfig) -> DynamicsTrainer:
    tensors, header = tensor_files.load(run.dynamics)
    context = DeviceContext.from_config(settings)
    fit = DynamicsTrainer(data, DynamicsConfig(**header["model"]), context, settings.seed, tensors)
    restore_fit(fit, tensors, header, header["data_hash"])
    return fit


def load_candidates(run: RunDirectory) -> dict[str, Policy]:
    """Return the candidates that a CPPO run's last checkpoint holds: all but the clone of the best episodes."""
    checkpoint = run.checkpoints()[-1]
    tensors, last = tensor_files.load(checkpoint)[0], cppo.load_policy(checkpoint)
    weights = {CLONE_NAME: tensors["learner.agent.behavior.actor.net.flat_parameters"]}
    update_counts = map(str, tensors["learner.snapshots.update_counts"].tolist())
    candidates = {}
    for name, parameters in (
        weights | dict(zip(update_counts, tensors["learner.snapshots.weights"], strict=True))
    ).items():
        candidates[name] = copy.deepcopy(last)
        net = candidates[name].network.actor.net
        net.flat_parameters.copy_(parameters)
        net.get_weights(net.flat_parameters)[0][:, tensors["fit.dynamics.is_counter"]] = 0
    return candidates | {"last": last}


def corrupt_policy(policy: Policy, weight_noise: float, action_bias: float, seed: int) -> Policy:
    corrupted, generator = copy.deepcopy(policy), torch.Generator().manual_seed(seed)
    net = corrupted.network.actor.net
    for weight in net.get_weights(net.flat_parameters):
        weight += weight_noise * weight.std() * torch.randn(weight.shape, generator=generator)
    bias = net.get_output_layer()[1]
    bias += action_bias * torch.randn(bias.shape, generator=generator).sign()
    return corrupted


def simulate_plant(plant: Simulator, policy: BatchedPolicy, history: int, definition: ReturnDefinition) -> float:
    rng = np.random.default_rng(EVALUATION_SEED)
    steps = list(plant.generate_transitions(policy, EVALUATION_EPISODES, definition.horizon, rng, history))
    rewards, active = (np.stack([step[key] for step in steps], 1) for key in ("rewards", "active"))
    episodes = zip(rewards, active, steps[-1]["terminals"], strict=True)
    return float(np.mean([definition.compute_episode_return(row[mask], end) for row, mask, end in episodes]))


def simulate_policy(name: str, policy: Any, data: cppo.Dataset, definition: ReturnDefinition) -> float:
    """Return the true value of `policy`, under the verdict's definition of a return."""
    if name in SIMULATORS:
        return simulate_plant(SIMULATORS[name], policy, data.spec.history, definition)
    if name == SafetyHalfCheetah.name:
        rewards = SafetyHalfCheetah().simulate_rewards(policy, MUJOCO_EPISODES)
        return float(np.mean([definition.compute_episode_return(row, False) for row in rewards]))
    adapter, task = open_policy(policy, EVALUATION_SEED), str(data.spec.task)
    episodes = collect_episode_rewards(adapter, data.spec, task, MUJOCO_EPISODES, EVALUATION_SEED)
    return float(np.mean([definition.compute_episode_return(episode, episode.terminated) for episode in episodes]))


def train_runs(data: cppo.Dataset, directory: Path, seed: int, steps: int | None) -> dict[str, RunDirectory]:
    """Train CPPO, and then CPPO and MLE in its model with a tenth of its updates."""
    runs = {label: RunDirectory(directory / label) for label in ("full", "short", "mle")}
    shared: dict[str, Any] = {"seed": seed, "progress": False, "eval": {"episodes": 0}}
    if not runs["full"].result.exists():
        cppo.train(cppo.CPPO(), data, runs["full"].path, steps=steps, **shared)
    shared |= {"steps": json_files.read_json(runs["full"].result)["updates"] // 10, "dynamics": str(runs["full"].path)}
    if not runs["short"].result.exists():
        cppo.train(cppo.CPPO(), data, runs["short"].path, **shared)
    if not runs["mle"].result.exists():
        cppo.train(cppo.MLE(), data, runs["mle"].path, verdict=False, **shared)
    return runs


def measure_dataset(name: str, options: argparse.Namespace) -> Record:
    seed, data = options.seed, load_data(name, options.data, options.seed)
    runs = train_runs(data, options.out / "runs" / name, seed, options.steps)
    settings = OfflineEvaluationConfig(seed=seed)
    fit = load_fit(runs["full"], data, settings)
    evaluator = OfflineEvaluator(data, fit, settings)
    definition, logged_value = evaluator.return_definition, evaluator.sample.behavior_value.mean
    compute_true_value = cache(lambda policy: simulate_policy(name, policy, data, definition))

    candidates, deliveries = {label: load_candidates(runs[label]) for label in ("full", "short")}, {}
    for label, policies in candidates.items():
        start_time = time.process_time()
        selected, _ = select_policy(data, fit, settings, policies, options.out / "pages" / f"{name}-{label}.html")
        deliveries[label] = {"selected": selected, "seconds": time.process_time() - start_time}
        deliveries[label] |= {"value": compute_true_value(policies[selected])}
        deliveries[label] |= {"last_value": compute_true_value(policies["last"])}

    full, external = candidates["full"], dict[str, PolicySource]()
    if name in PLANTS:
        controller = PLANTS[name].make_logged_controller(np.random.default_rng(seed))
        logged_value = simulate_plant(PLANTS[name], controller, 1, definition)
        external = {"best": PLANTS[name].compute_best_actions}
    elif data.spec.task:
        external = {f"dope-{index}": get_dope_path(options.data, data.spec.task, index) for index in DOPE_INDICES}
    groups: dict[str, dict[str, Any]] = {
        "trained": full | {"short": candidates["short"]["last"], "mle": cppo.load_policy(runs["mle"].path)},
        "corrupted": {
            "noisy": corrupt_policy(full["last"], WEIGHT_NOISE, 0, seed),
            "biased": corrupt_policy(full[CLONE_NAME], 0, ACTION_BIAS, seed),
        },
        "external": external,
    }
    rows = []
    for group, policies in groups.items():
        adapters = [open_policy(policy, seed) for policy in policies.values()]
        batch = evaluator.generate_rollouts(adapters, trained_on_data=group == "trained") if adapters else []
        for (label, policy), rollouts in zip(policies.items(), batch, strict=True):
            truth = {"true_value": compute_true_value(policy), "logged_value": logged_value}
            rows.append({"policy": label, "group": group, **truth, **evaluator.compute_verdict(rollouts)})
    return {"rows": rows, "deliveries": deliveries, "logged_value": logged_value}


def summarize_verdicts(rows: list[Record]) -> list[Any]:
    true, logged, pessimistic, failure = (
        np.array([row[f"{key}_value"] for row in rows]) for key in ("true", "logged", "pessimistic", "failure")
    )
    better, worse = (np.array([row[key] for row in rows]) for key in ("better", "worse"))
    gain = (true - logged) / np.abs(logged)
    is_wrong = np.where(gain > 0, worse, better)
    relative_gap = (true - pessimistic) / np.abs(true - failure)
    return [
        len(rows),
        f"{is_wrong[better].sum()} of {better.sum()}",
        f"{is_wrong[worse].sum()} of {worse.sum()}",
        f"{np.abs(gain[is_wrong]).max(initial=0):.0%}",
        f"{better[gain >= 0.1].sum()} of {(gain >= 0.1).sum()}",
        f"{worse[gain <= -0.1].sum()} of {(gain <= -0.1).sum()}",
        f"{np.mean(pessimistic < true):.0%}",
        f"{np.median(relative_gap):.2f}",
    ]


def build_tables(records: dict[str, Record]) -> list[Table]:
    rows = [
        row | {"system": "plants" if name in SIMULATORS else "locomotion"}
        for name, record in records.items()
        for row in record["rows"]
    ]
    subsets = {"all": rows} | {
        value: [row for row in rows if row[key] == value]
        for key in ("group", "system")
        for value in dict.fromkeys(row[key] for row in rows)
    }
    verdict_header = ["Policies", "Count", "Wrong better", "Wrong worse", "Largest error", "Gains found"]
    verdict_header += ["Losses found", "Pessimistic below truth", "Median gap"]
    delivery_rows = []
    for name, record in records.items():
        logged_value = record["logged_value"]
        for label, delivery in record["deliveries"].items():
            gains = [f"{(delivery[key] - logged_value) / abs(logged_value):+.1%}" for key in ("value", "last_value")]
            delivery_rows.append([name, label, delivery["selected"], *gains, f"{delivery['seconds']:.1f}"])
    return [
        Table(
            "Verdicts",
            "Gains and losses are those of 10% or more. The gap is a fraction of the distance from the failure value.",
            verdict_header,
            [[label, *summarize_verdicts(subset)] for label, subset in subsets.items()],
        ),
        Table(
            "Selection",
            "True gains over the logged behaviour.",
            ["Data", "Run", "Selected", "Delivered", "Last checkpoint", "CPU seconds"],
            delivery_rows,
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the logs, the runs and the evaluator")
    parser.add_argument("--steps", type=int, help="of each full run; default: that of cppo train")
    parser.add_argument("--only", nargs="+", choices=DATASETS, default=DATASETS, metavar="NAME")
    options = parser.parse_args()
    options.out /= f"seed{options.seed}"
    torch.set_num_threads(1)
    paths = {name: options.out / "records" / f"{name}.json" for name in options.only}
    for name, path in paths.items():
        if not path.exists():
            json_files.write_json(path, measure_dataset(name, options))
    print(format_markdown(build_tables({name: json_files.read_json(path) for name, path in paths.items()})))


if __name__ == "__main__":
    main()
