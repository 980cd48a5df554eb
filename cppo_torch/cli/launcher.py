"""`hydra/launcher=batched`: train a sweep's compatible jobs together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, open_dict

from cppo_torch.config.validation import define_setting

if TYPE_CHECKING:
    from cppo_torch.training.sweep import SweepJob

LAUNCHER_NAME = "batched"


class PendingJob(NamedTuple):
    """What the task function returns under this launcher, without training."""

    job: SweepJob
    compute_objective: Callable[[dict[str, Any]], Any]  # of the job's result


@dataclass
class BatchedLauncherConfig:
    _target_: str = f"{__name__}.BatchedLauncher"
    workers: int | None = define_setting(None, "Processes. Null is one for each GPU, or else for each core.")
    batch_size: int | None = define_setting(None, "Maximum runs in a batch. Null is 4 on a core and 64 on a GPU.")


class BatchedLauncher(Launcher):
    def __init__(self, workers: int | None, batch_size: int | None) -> None:
        self.workers, self.batch_size = workers, batch_size

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.task_function, self.config = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from cppo_torch.training.batching import run_batched

        returns = [self.prepare_job(overrides, index) for index, overrides in enumerate(job_overrides, initial_job_idx)]
        valid_returns = [job_return for job_return in returns if job_return.status == JobStatus.COMPLETED]
        outcomes = run_batched([item.return_value.job for item in valid_returns], self.workers, self.batch_size)
        for job_return, outcome in zip(valid_returns, outcomes, strict=True):
            if isinstance(outcome, Exception):
                job_return.status, job_return.return_value = JobStatus.FAILED, outcome
            else:
                job_return.return_value = job_return.return_value.compute_objective(outcome)
        return returns

    def prepare_job(self, overrides: Sequence[str], job_index: int) -> JobReturn:
        config = self.hydra_context.config_loader.load_sweep_config(self.config, list(overrides))
        with open_dict(config):
            config.hydra.job.id, config.hydra.job.num = str(job_index), job_index
        return run_job(self.task_function, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.hydra_context)


def register_launcher() -> None:
    Plugins.instance().register(BatchedLauncher)
    ConfigStore.instance().store(LAUNCHER_NAME, BatchedLauncherConfig, group="hydra/launcher", replace=True)
