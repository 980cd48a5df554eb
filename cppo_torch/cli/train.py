"""usage: cppo train [data=NAME|PATH] [task=NAME] [algo=NAME] [out=DIR] [key=value ...]
       cppo train -m [hydra/launcher=batched] [hydra.sweep.dir=DIR] algo=cppo,mle seed=0,1
       cppo train --config-name FILE.yaml [--config-dir DIR] [key=value ...]

Learn a policy from a dataset. With no arguments, collect Pendulum data and learn from that. With -m, run a sweep.
FILE.yaml holds settings, as a run's config.yaml does, and DIR your own presets and experiments.
`--hydra-help` lists Hydra's own flags.
"""

import os
import sys
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from cppo_torch.algos import ALGORITHMS, load_plugins
from cppo_torch.cli.arguments import translate_hydra_errors
from cppo_torch.cli.config_files import BASE_CONFIG, CONFIGS, list_group_options, resolve_config_flags
from cppo_torch.cli.help import HELP_FLAGS, HelpRequest
from cppo_torch.cli.launcher import LAUNCHER_NAME, PendingJob, register_launcher
from cppo_torch.cli.objective import COMMON_VALUE, compute_common_value, require_objective_value, validate_objective
from cppo_torch.cli.output import configure_logging, print_result
from cppo_torch.cli.quoting import quote_arguments
from cppo_torch.common.output_paths import choose_output_path
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.description import REQUIRED, Setting, list_settings
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import define_setting, describe_unknown_key, validate_config
from cppo_torch.errors import CPPOError, InputError

if TYPE_CHECKING:
    from cppo_torch.training.sweep import SweepJob

LAUNCHERS = ("basic", LAUNCHER_NAME, "joblib", "submitit_local", "submitit_slurm", "ray")
OPTUNA_PLUGIN = "hydra_plugins.hydra_optuna_sweeper"


@dataclass
class TrainCommand(TrainConfig, DatasetConfig):
    algo: Any = define_setting(REQUIRED, "The algorithm.")
    out: str | None = define_setting(None, "The run directory. Null is a new directory in runs/.")
    objective: str = define_setting(
        "return_mean",
        f"The value that a sweeper such as Optuna optimizes: a numeric key of result.json, or {COMMON_VALUE}, "
        "which is the pessimistic value under the evaluator that judge.* configures.",
    )
    judge: OfflineEvaluationConfig = field(default_factory=OfflineEvaluationConfig)


class HydraPassthroughError(BaseException):
    """Carries an error through Hydra, which would add its own lines to the message of an `Exception`."""


def select_fields(config: TrainCommand, config_class: type) -> dict[str, Any]:
    """Return the values of `config` that its base class `config_class` declares."""
    return {item.name: getattr(config, item.name) for item in fields(config_class)}


def run_training(composed: DictConfig) -> Any:
    """Train with the config that Hydra composed, and return the value of its objective."""
    with translate_hydra_errors():
        config = validate_config(TrainCommand, OmegaConf.to_object(composed))
    config.algo = validate_config(type(config.algo), config.algo, "algo.")
    if config.judge != OfflineEvaluationConfig() and config.objective != COMMON_VALUE:
        raise InputError(f"judge.* needs objective={COMMON_VALUE}; use `cppo evaluate` to evaluate a finished run")
    validate_objective(config.objective, config.algo)
    if source_run := config.init_from or config.dynamics:
        from cppo_torch.loading.stored_options import default_to_run_options

        if not Path(source_run).expanduser().exists():
            raise InputError(
                f"{'init_from' if config.init_from else 'dynamics'}={source_run}: no such file or directory"
            )
        default_to_run_options(config, source_run)
    dataset_config = DatasetConfig(**select_fields(config, DatasetConfig))
    result = start_run(config, dataset_config, TrainConfig(**select_fields(config, TrainConfig)))
    finish = partial(report_objective, config, dataset_config)
    return finish(result) if isinstance(result, dict) else PendingJob(result, finish)


def report_objective(config: TrainCommand, dataset_config: DatasetConfig, result: dict[str, Any]) -> Any:
    """Print `result`, and return the value of the objective."""
    print_result(result)
    if config.objective == COMMON_VALUE:
        config.judge.progress &= config.progress
        return compute_common_value(result["out"], dataset_config, config.judge)
    if config.objective not in result:
        raise InputError(f"objective={config.objective} must be {COMMON_VALUE} or a key of result.json")
    return result[config.objective]


def start_run(
    config: TrainCommand, dataset_config: DatasetConfig, train_config: TrainConfig
) -> dict[str, Any] | SweepJob:
    """Run a job of a sweep or a single run, and return its result. Under the batched launcher, return the job."""
    from cppo_torch.storage.run_directory import RunDirectory, format_run_name
    from cppo_torch.training.job_config import format_job_config, record_job_config
    from cppo_torch.training.run import load_source, train
    from cppo_torch.training.sweep import SweepJob, run_job

    hydra_config = HydraConfig.get()
    hydra_directory = Path(hydra_config.runtime.output_dir)
    settings = asdict(config) | {"algo": config.algo.to_record(), "out": None}
    job_config = format_job_config(settings, hydra_config.overrides.task)
    if hydra_config.mode == RunMode.MULTIRUN:
        if config.out is not None:
            raise InputError(f"out={config.out} is for a single run; set the parent of a sweep with hydra.sweep.dir=")
        if hydra_config.runtime.choices["hydra/sweeper"] != "basic":
            require_objective_value(config.objective, config.algo, train_config, dataset_config)
        job = SweepJob(config.algo, dataset_config, train_config, hydra_directory, job_config)
        return job if hydra_config.runtime.choices["hydra/launcher"] == LAUNCHER_NAME else run_job(job)
    out = config.out or (hydra_directory if hydra_config.run.dir != "." else None)
    if out is None and (agent_directory := get_wandb_agent_directory()):
        return run_job(SweepJob(config.algo, dataset_config, train_config, agent_directory, job_config))
    data = load_source(dataset_config, config.seed)
    run_name = format_run_name({"algo": settings["algo"], "data": {"name": data.name}, "settings": settings})
    path = Path(out).expanduser() if out else choose_output_path("runs", run_name, timestamp=True)
    with record_job_config(RunDirectory(path), job_config):
        return train(config.algo, data, path, **vars(train_config))


def get_wandb_agent_directory() -> Path | None:
    """Under `wandb agent`, return a directory that stays the same when a preempted run is started again."""
    sweep_id, run_id = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
    return Path("runs", f"wandb-{sweep_id}", run_id) if sweep_id and run_id else None


def run_hydra_job(composed: DictConfig) -> Any:
    configure_logging()
    try:
        return run_training(composed)
    except (CPPOError, OSError) as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            raise
        raise HydraPassthroughError(error) from None


def register_configs() -> None:
    """Add the schema and the algorithms, including plugins, to Hydra's config store."""
    load_plugins()
    register_launcher()
    store = ConfigStore.instance()
    store.store("schema", TrainCommand, replace=True)
    for name, algorithm_class in ALGORITHMS.items():
        store.store(name, algorithm_class, group="algo", replace=True)


def list_help_sections() -> dict[str, list[Setting]]:
    groups = [
        Setting("algo", Any, "cppo", "The algorithm.", tuple(ALGORITHMS)),
        Setting("preset", Any, None, "An algorithm with its published settings.", list_group_options("preset")),
        Setting("experiment", Any, None, "A sweep over datasets and seeds.", list_group_options("experiment")),
        Setting("hydra/launcher", Any, "basic", "Where a sweep's jobs run.", LAUNCHERS),
        Setting(
            "hydra/sweeper", Any, "basic", "A sweep's search: every combination, or Optuna's.", ("basic", "optuna")
        ),
        Setting("hydra.sweep.dir", str, "multirun/DATE/TIME", "The parent directory of a sweep's runs."),
    ]
    sections = {"Settings": groups + [setting for setting in list_settings(TrainCommand) if setting.key != "algo"]}
    for name, algorithm_class in ALGORITHMS.items():
        if settings := list_settings(algorithm_class, "algo."):
            sections[f"Settings of algo={name}"] = settings
    return sections


def validate_nested_keys(argv: list[str]) -> None:
    """Reject an unknown `group.key` now. In a sweep, Hydra would do so only after it has created the directory."""
    for argument in argv:
        config_class, prefix = TrainCommand, ""
        *groups, key = argument.partition("=")[0].split(".")
        for group in groups:
            hints = get_type_hints(config_class) if is_dataclass(config_class) else {}
            config_class, prefix = hints.get(group, object), f"{prefix}{group}."
        if groups and "=" in argument and is_dataclass(config_class) and key not in get_type_hints(config_class):
            raise InputError(describe_unknown_key(config_class, key, prefix))


def main(argv: list[str]) -> None:
    register_configs()
    if HELP_FLAGS & set(argv):
        raise HelpRequest(__doc__, list_help_sections())
    validate_nested_keys(argv)
    with translate_hydra_errors():
        argv = resolve_config_flags(quote_arguments(argv, list_settings(TrainCommand)))
    original_argv, sys.argv = sys.argv, ["cppo train", *argv]  # `hydra.main` parses only `sys.argv`
    configure_logging(OPTUNA_PLUGIN)  # it logs the best trial
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, where it would print a traceback and exit
    try:
        with translate_hydra_errors():
            hydra.main(str(CONFIGS), BASE_CONFIG)(run_hydra_job)()
    except HydraPassthroughError as error:
        raise error.args[0] from None
    finally:
        sys.argv = original_argv
