"""The training loop of every algorithm: fit the model, learn the policy, log, save and evaluate."""

import logging
import time
from typing import Any

import torch
from torch import Tensor

from cppo_torch.algos import Algorithm
from cppo_torch.common.progress import create_progress_bar
from cppo_torch.common.signals import DeferredSignals
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.training import TrainConfig
from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.cache import finish_fit
from cppo_torch.dynamics.serialization import restore_fit, serialize_fit
from cppo_torch.dynamics.trainer import DynamicsTrainer
from cppo_torch.evaluation.offline.selection import BEST_EPISODE_CLONE_NAME, CLONE_NAME, NO_SELECTION, select_policy
from cppo_torch.nn.device import DeviceContext
from cppo_torch.policies.loader import PolicyAdapter
from cppo_torch.policies.policy import Policy
from cppo_torch.simulation.episodes import NO_SCORE, can_evaluate, collect_episode_rewards, summarize_episodes
from cppo_torch.storage import tensor_files
from cppo_torch.storage.metrics import MetricsWriter, read_metrics
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.storage.tensor_migrations import migrate_method_tensors
from cppo_torch.training.checkpoint import read_latest_checkpoint, write_checkpoint
from cppo_torch.training.convergence import has_converged
from cppo_torch.training.initialization import Initialization
from cppo_torch.training.learner import Learner
from cppo_torch.training.scheduler import Job, Turn

SEED_MASK = 2**31  # XORed with the seed, to separate the learner's RNG stream from the fit's within 32 bits
logger = logging.getLogger(__name__)


class Trainer:
    """Between two iterations, the state dicts of `fit` and `learner` and the RNG state determine the rest of a run."""

    def __init__(
        self,
        algorithm: Algorithm,
        data: Dataset,
        settings: TrainConfig,
        directory: RunDirectory,
        metrics_writer: MetricsWriter,
        signals: DeferredSignals,
    ) -> None:
        self.algorithm, self.dataset, self.spec, self.settings = algorithm, data, data.spec, settings
        self.directory, self.metrics_writer, self.signals = directory, metrics_writer, signals
        self.start_time = self.checkpoint_time = time.monotonic()
        self.context = DeviceContext.from_config(settings)
        self.initialization = Initialization.read(directory, settings)
        self.fit = DynamicsTrainer(data, settings.model, self.context, settings.seed, self.initialization.tensors)
        self.data = self.fit.data
        self.learner: Learner | None = None
        self.evaluates_online = can_evaluate(data.spec) and settings.eval.episodes > 0

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def run(self, data_hash: str) -> Job[dict[str, Any]]:
        """Train to the end, from the newest checkpoint if there is one, and return the final metrics."""
        self.restore_checkpoint()
        if self.learner is None:
            if self.algorithm.uses_model:
                yield from self.fit_model(data_hash)
            self.learner = self.build_learner()
            self.initialization.load_method(self.learner.method)
            self.learner.pretrain()
            self.initialization.load_agent(self.learner.agent, self.data.rewards)
            yield from self.save_checkpoint_if_due(force=True)
        if self.algorithm.uses_model and not self.directory.dynamics.exists():
            tensor_files.save(self.directory.dynamics, *serialize_fit(self.fit, self.dataset, data_hash))
        yield from self.learn_policy(self.learner)
        candidates = self.build_candidates(self.learner)
        *_, last_name = candidates
        name, verdict = self.evaluate_offline(candidates)
        tensor_files.save(self.directory.policy, *candidates[name].serialize(self.data.rewards))
        last_scores = scores = NO_SCORE
        if self.evaluates_online:
            last_scores = self.evaluate_online(candidates[last_name], int(self.learner.step_count))
            scores = last_scores if name == last_name else self.compute_scores(candidates[name])
        return {
            **scores,
            **{f"last_{key}": last_scores[key] for key in ("score", "return_mean")},
            **dict.fromkeys(("xi", "constraint", "multiplier")),
            **self.learner.method.summary(),
            **verdict,
            "gamma": self.settings.sac.gamma,
            "model_error": float(self.fit.holdout_mse) if self.algorithm.uses_model else None,
            "updates": int(self.learner.step_count),
            "seconds": round(self.elapsed_seconds, 1),
        }

    def fit_model(self, data_hash: str) -> Job[None]:
        if self.settings.dynamics:
            restore_fit(self.fit, self.initialization.tensors, self.initialization.header["dynamics"], data_hash)
            return
        for metrics in finish_fit(self.fit, data_hash, self.settings.progress):
            self.metrics_writer.write_row("model", int(self.fit.step_count), self.elapsed_seconds, metrics)
            yield from self.save_checkpoint_if_due()

    def build_learner(self) -> Learner:
        torch.manual_seed(self.settings.seed ^ SEED_MASK)  # independent of whether the fit came from the cache
        return Learner(self.algorithm, self.fit.dynamics, self.data, self.settings, self.context).to(self.data.device)

    def learn_policy(self, learner: Learner) -> Job[None]:
        total, interval = self.settings.total_updates, self.settings.eval.every
        with create_progress_bar("policy", "update", int(learner.step_count), total, self.settings.progress) as bar:
            is_last = self.is_finished(int(learner.step_count))
            while not is_last:
                start = int(learner.step_count)
                metrics = yield from learner.run_iteration()
                stop = int(learner.step_count)
                self.metrics_writer.write_row("policy", stop, self.elapsed_seconds, metrics)
                is_last = self.is_finished(stop)
                if self.evaluates_online and interval and not is_last and stop // interval > start // interval:
                    scores = self.evaluate_online(self.build_policy(learner), stop)
                    bar.set_postfix({"return": scores["return_mean"]}, refresh=False)
                bar.update(stop - start)
                yield from self.save_checkpoint_if_due(force=is_last)
            bar.total = bar.n

    def is_finished(self, update_count: int) -> bool:
        """The metrics file is truncated to each checkpoint, so a resumed run stops at the same update."""
        progress = update_count / self.settings.total_updates
        return progress >= 1 or bool(
            self.settings.early_stop and has_converged(read_metrics(self.directory.metrics), progress)
        )

    def build_policy(self, learner: Learner, weights: Tensor | None = None) -> Policy:
        """Return the policy of the averaged actor, or of an actor with the flat `weights`."""
        agent = learner.agent
        policy = Policy(self.spec, agent.hidden_sizes).copy_parameters(self.data.normalizer, agent.averaged_actor)
        net = policy.network.actor.net
        if weights is not None:
            net.flat_parameters.detach().copy_(weights)
        net.get_weights(net.flat_parameters)[0][:, self.fit.dynamics.is_counter.cpu()] = 0  # these inputs were masked
        return policy

    def build_candidates(self, learner: Learner) -> dict[str, Policy]:
        """Return the policies that the run may deliver: the clones, then the checkpoints by update count."""
        weights: dict[str, Tensor | None] = {}
        if learner.selects_policy and self.settings.verdict:
            weights[CLONE_NAME] = learner.agent.behavior.actor.net.flat_parameters
            if (actor := learner.fit_best_episode_clone()) is not None:
                weights[BEST_EPISODE_CLONE_NAME] = actor.net.flat_parameters.detach()
            weights |= {str(count): item for count, item in learner.snapshots.get_weights_by_update_count().items()}
        weights[str(int(learner.step_count))] = None
        return {name: self.build_policy(learner, item) for name, item in weights.items()}

    def compute_scores(self, policy: Policy) -> dict[str, Any]:
        adapter, task = PolicyAdapter("the policy", policy, self.spec), str(self.spec.task)
        with self.context.fork_rng():
            rewards = collect_episode_rewards(adapter, self.spec, task, self.settings.eval.episodes, self.settings.seed)
            return summarize_episodes(rewards, task)

    def evaluate_online(self, policy: Policy, update_count: int) -> dict[str, Any]:
        scores = self.compute_scores(policy)
        metrics = {key: scores[key] for key in ("return_mean", "score")}
        self.metrics_writer.write_row("eval", update_count, self.elapsed_seconds, metrics)
        return scores

    def evaluate_offline(self, candidates: dict[str, Policy]) -> tuple[str, dict[str, Any]]:
        """Return the name of the policy to deliver, and the verdict on it.

        An exception is reported in the verdict, so that the run still finishes.
        """
        *_, last_name = candidates
        if not (self.settings.verdict and self.algorithm.uses_model):
            return last_name, NO_SELECTION
        try:
            settings = OfflineEvaluationConfig.from_train_config(self.settings)
            return select_policy(
                self.dataset, self.fit, settings, candidates, self.directory.page, self.settings.extrapolate
            )
        except Exception as error:
            return last_name, NO_SELECTION | {"verdict": f"No verdict: offline evaluation failed with {error!r}."}

    def save_checkpoint_if_due(self, force: bool = False) -> Job[None]:
        """Save after `checkpoint_seconds` or on a deferred signal, and then raise that signal's exception."""
        interrupted = self.signals.received
        if force or interrupted or time.monotonic() - self.checkpoint_time >= self.settings.checkpoint_seconds:
            self.save_checkpoint()
        if interrupted:
            logger.warning("Saved. Continue with `cppo resume %s`.", self.directory.path)
            yield Turn.LAST  # the other jobs of the batch save first
            self.signals.release()

    def save_checkpoint(self) -> None:
        tensors: dict[str, Tensor] = self.fit.state_dict(prefix="fit.") | self.context.get_rng_state()
        header: dict[str, Any] = {"seconds": self.elapsed_seconds, "metrics": self.metrics_writer.get_byte_count()}
        if self.learner is not None:
            policy_tensors, policy_header = self.build_policy(self.learner).serialize(self.data.rewards)
            tensors |= self.learner.state_dict(prefix="learner.") | policy_tensors
            header |= policy_header
        update_count = 0 if self.learner is None else int(self.learner.step_count)
        write_checkpoint(self.directory, update_count, tensors, header, self.settings.keep)
        self.checkpoint_time = time.monotonic()

    def restore_checkpoint(self) -> None:
        if (checkpoint := read_latest_checkpoint(self.directory)) is None:
            self.metrics_writer.truncate(0)
            return
        tensors, header = checkpoint
        self.fit.load_state_dict(tensor_files.select_prefix(tensors, "fit"))
        if learner_tensors := tensor_files.select_prefix(tensors, "learner"):
            self.learner = self.build_learner()
            self.learner.load_state_dict(migrate_method_tensors(learner_tensors, self.learner.state_dict()))
        self.context.set_rng_state(tensors)
        self.metrics_writer.truncate(header["metrics"])
        self.start_time -= header["seconds"]
