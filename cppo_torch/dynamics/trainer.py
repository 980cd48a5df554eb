"""Fit the dynamics by maximum likelihood: train without a holdout set, calibrate on it, then refit on all rows."""

import copy
import math
from collections.abc import Mapping
from functools import partial, reduce
from statistics import NormalDist

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from cppo_torch.config.training import DynamicsConfig
from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.counters import find_counters
from cppo_torch.dynamics.defaults import compute_default_steps, resolve_model_settings
from cppo_torch.dynamics.ensemble import CHUNK_SIZE, EnsembleDynamics, compute_relative_std
from cppo_torch.dynamics.structure import TargetStructure, detect_structure
from cppo_torch.errors import DivergenceError, InputError
from cppo_torch.nn.device import DeviceContext
from cppo_torch.nn.muon import Muon
from cppo_torch.nn.worker_thread import WorkerThread
from cppo_torch.replay.offline_buffer import OfflineBuffer
from cppo_torch.storage.tensor_files import select_prefix

MIN_ROWS = 10
HOLDOUT_BLOCK_SIZE = 25  # consecutive rows are strongly correlated, so they are held out together
MAX_HOLDOUT_ROWS = 20_000
MAX_NOVELTY_ROWS = 50_000  # the sample size for the mean and std of novelty
CALIBRATION_COVERAGE = 0.9
WARM_START_RATIO = 0.2  # the factor on default step counts with `init_from`
MIN_THREADED_WORK = 2e7  # parameters times batch rows; a smaller step gains nothing from a second thread
STEPS_PER_CALL = 50  # gradient steps between two opportunities to log and to save


def check_row_count(data: Dataset) -> None:
    if len(data) < MIN_ROWS:
        raise InputError(f"{data.name} has {len(data)} rows, and a model needs {MIN_ROWS}")


def sample_holdout_mask(has_next_observation: Tensor, holdout_ratio: float) -> Tensor:
    """Return a mask [rows] of random blocks of rows with a next observation. Both splits contain such rows.

    If there are too few of them, as when each episode has one step, every row is a candidate.
    """
    indices = (has_next_observation | (has_next_observation.sum() < MIN_ROWS)).nonzero()[:, 0]
    block_size = min(HOLDOUT_BLOCK_SIZE, max(1, int(holdout_ratio * len(indices))))
    block_count = math.ceil(len(indices) / block_size)
    holdout_block_count = max(1, min(round(holdout_ratio * block_count), MAX_HOLDOUT_ROWS // block_size))
    selected = (torch.randperm(block_count) < holdout_block_count).repeat_interleave(block_size)[: len(indices)]
    return torch.zeros_like(has_next_observation).index_put_((indices,), selected.to(indices.device))


class DynamicsTrainer(nn.Module):
    """Its state dict is sufficient to resume the fit after `step_count` steps."""

    holdout_mask: Tensor
    step_count: Tensor
    holdout_mse: Tensor  # of the standardized targets, except constant ones and those that `history` copies
    weight_snapshots: Tensor  # [2, parameters]: before the refit, and after it (RAMBO modifies the model); 0 until set

    def __init__(
        self,
        data: Dataset,
        settings: DynamicsConfig,
        context: DeviceContext,
        seed: int,
        inherited: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Any `normalizer.*` and `structure.*` tensors in `inherited` replace those of `data`.

        The fit starts from its `initial.dynamics` parameters, if the network has their shape.
        """
        super().__init__()
        torch.manual_seed(seed)
        settings = resolve_model_settings(settings, data.spec)
        assert settings.newton_schulz_steps is not None
        self.settings, self.context, self.seed = settings, context, seed
        self.data = OfflineBuffer(data, context.device, settings, select_prefix(inherited or {}, "normalizer"))
        stored = {name: value.to(context.device) for name, value in select_prefix(inherited or {}, "structure").items()}
        structure = TargetStructure(**stored) if stored else detect_structure(self.data, settings.structured)
        learns_termination = self.data.termination_rule is None
        self.dynamics = EnsembleDynamics(self.data.normalizer, structure, learns_termination, settings, context.dtype)
        self.dynamics.fit_statistics(self.data)
        default_steps, parameters = compute_default_steps(data), self.dynamics.net.flat_parameters.detach()
        if (initial := (inherited or {}).get("initial.dynamics")) is not None and initial.shape == parameters.shape:
            parameters.copy_(initial)
            default_steps = round(default_steps * WARM_START_RATIO)
        self.total_steps = settings.steps or default_steps
        self.refit_start = math.ceil(self.total_steps * 2 / 3)
        self.optimizer = Muon(self.dynamics.net, settings.lr, settings.weight_decay, settings.newton_schulz_steps)
        self.register_buffer(
            "holdout_mask", sample_holdout_mask(self.data.has_next_observation, settings.holdout_ratio)
        )
        self.register_buffer("step_count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("holdout_mse", torch.zeros(()))
        self.register_buffer("weight_snapshots", torch.zeros(2, len(self.dynamics.net.flat_parameters)))
        self.to(context.device)
        self._compiled_loss = context.compile_function(self.dynamics.compute_loss)
        self._captured_step = context.capture_graph(partial(self.take_gradient_step, WorkerThread(enabled=False)))
        is_large = len(parameters) * settings.batch_size >= MIN_THREADED_WORK
        self._is_threaded = context.uses_worker_thread and is_large and settings.batch_size % 2 == 0

    def get_holdout_model(self) -> EnsembleDynamics | None:
        """Return the model that was not trained on the holdout rows, or None if it has no snapshot."""
        return self._load_snapshot(0)

    def get_final_model(self) -> EnsembleDynamics:
        """Return the model at the end of the fit."""
        return self._load_snapshot(1) or self.dynamics

    def _load_snapshot(self, index: int) -> EnsembleDynamics | None:
        if not self.weight_snapshots[index].any():
            return None
        dynamics = copy.deepcopy(self.dynamics)
        dynamics.net.flat_parameters.detach().copy_(self.weight_snapshots[index])
        return dynamics

    def take_gradient_step(self, worker: WorkerThread, indices: Tensor) -> Tensor:
        """Update the model on the rows `indices`, [ensemble, batch], and return the loss. `worker` takes half."""
        net, chunks = self.dynamics.net, indices.chunk(1 + worker.enabled, -1)

        def compute_gradient(chunk: Tensor) -> tuple[Tensor, Tensor]:
            loss = self._compiled_loss(self.data, chunk, self.settings.nll_beta) / len(chunks)
            return loss.detach(), torch.autograd.grad(loss, net.flat_parameters)[0]

        losses, gradients = zip(*worker.map_halves(compute_gradient, chunks), strict=True)
        self.optimizer.step(net, reduce(torch.add, gradients), worker.map_halves)
        return reduce(torch.add, losses)

    def run_steps(self) -> dict[str, float]:
        """Take up to `STEPS_PER_CALL` gradient steps, and return their metrics."""
        start = int(self.step_count)
        is_refit = start >= self.refit_start
        phase_start, phase_end = (self.refit_start, self.total_steps) if is_refit else (0, self.refit_start)
        phase_length, peak_lr = phase_end - phase_start, self.settings.lr * (0.5 if is_refit else 1.0)
        stop = min(start + STEPS_PER_CALL, phase_end)
        batches = self._sample_batches(stop - start, include_holdout=is_refit)
        loss_sum = torch.zeros((), device=batches.device)
        with WorkerThread() as worker:
            take_step = partial(self.take_gradient_step, worker) if self._is_threaded else self._captured_step
            for step, indices in enumerate(batches, start - phase_start):
                warmup, decay = (step + 1) / (0.1 * phase_length), (1 - step / phase_length) / 0.9
                self.optimizer.lr.fill_(peak_lr * min(warmup, decay, 1.0))
                loss_sum += take_step(indices)
        self.step_count.fill_(stop)
        metrics = {"loss": float(loss_sum) / len(batches)}
        if not is_refit and (stop == phase_end or stop % (4 * STEPS_PER_CALL) == 0):
            metrics["held_out_error"] = self.calibrate_std()
        if not all(map(math.isfinite, metrics.values())):
            raise DivergenceError(
                f"the model's loss is not finite at step {stop}. Decrease model.lr ({self.settings.lr})"
            )
        if stop == phase_end:
            self.weight_snapshots[int(is_refit)] = self.dynamics.net.flat_parameters.detach()
        if stop == self.refit_start < self.total_steps and self.settings.mask_counters:
            self.dynamics.is_counter.copy_(find_counters(self.data, self.dynamics))
        if stop == self.total_steps:
            self._measure_disagreement()
        return metrics

    def _sample_batches(self, batch_count: int, include_holdout: bool) -> Tensor:
        """Return row indices, [batch_count, ensemble, batch]."""
        indices = self.data.sample_indices(batch_count, self.settings.ensemble_size, self.settings.batch_size)
        if include_holdout:
            return indices
        training_indices = (~self.holdout_mask).nonzero()[:, 0]
        replacements = training_indices[torch.randint_like(indices, len(training_indices))]
        return torch.where(self.holdout_mask[indices], replacements, indices)

    @torch.no_grad()
    def calibrate_std(self) -> float:
        """Scale up each output's std until its 90% intervals contain 90% of the holdout errors. Return their MSE.

        A quantile is matched because the errors are heavy-tailed, and matching their variance would inflate the std.
        """
        squared_errors, squared_z_scores = [], []
        for indices in self.holdout_mask.nonzero()[:, 0].split(CHUNK_SIZE):
            mean, log_variance, _ = self.dynamics(self.data.state[indices], self.data.action[indices])
            squared_errors.append((mean - self.dynamics.standardize_targets(self.data, indices)).square())
            squared_z_scores.append((squared_errors[-1] * (-log_variance).exp()).flatten(0, 1))
        scores = torch.cat(squared_z_scores)
        quantile = scores.kthvalue(math.ceil(CALIBRATION_COVERAGE * len(scores)), dim=0).values.sqrt()
        normal_quantile = NormalDist().inv_cdf((1 + CALIBRATION_COVERAGE) / 2)
        self.dynamics.calibration_scale.copy_((quantile / normal_quantile).clamp(min=1))
        dynamics, is_current = self.dynamics, pad(self.data.normalizer.is_current, (0, 1), value=True)
        output_mask = is_current & dynamics.is_gaussian & (dynamics.target_std > 0)
        output_mse = torch.cat(squared_errors, 1).mean((0, 1))
        if output_mask[:-1].any():
            dynamics.state_error.copy_(output_mse[:-1][output_mask[:-1]].mean())
        elif (is_current & dynamics.is_linear)[:-1][self.data.normalizer.std > 0].any():
            dynamics.state_error.zero_()
        return float(self.holdout_mse.copy_(output_mse[output_mask].sum() / output_mask.sum().clamp(min=1)))

    def _measure_disagreement(self) -> None:
        """Standardize novelty over the dataset, and set the model's `relative_std`."""
        stride = math.ceil(len(self.data) / MAX_NOVELTY_ROWS)
        std, mean = torch.std_mean(self.dynamics.compute_novelty(self.data, stride))
        self.dynamics.novelty_mean += mean * self.dynamics.novelty_std
        self.dynamics.novelty_std.mul_(std).clamp_(min=0.1)
        self.dynamics.relative_std.copy_(
            self.dynamics.map_predictions(self.data, compute_relative_std, stride).median()
        )
