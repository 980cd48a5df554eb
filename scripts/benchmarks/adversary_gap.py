"""How near the deep halting adversary comes to the exact optimum over halting models, on small tabular problems.

Both sides are scored in closed form, for the policy that the deep run ends with.
"""

import argparse

import numpy as np
import torch
from scipy.optimize import minimize

import cppo_torch as cppo
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.dynamics.trainer import DynamicsTrainer
from cppo_torch.nn.device import DeviceContext
from cppo_torch.training.learner import Learner
from cppo_torch.training.scheduler import run_alone

STATES, ACTIONS, ROWS, GAMMA, XI = 4, 2, 2000, 0.9, 0.02
SUCCESSOR = (np.arange(STATES)[:, None] + np.arange(1, ACTIONS + 1)) % STATES  # a ring: move on one state, or two
SETTINGS = {
    "steps": 1600,
    "model": {"ensemble_size": 3, "hidden_size": 16, "num_layers": 2, "steps": 120, "batch_size": 64},
    "rollout": {
        "batch_size": 200,
        "length": 6,
        "interval": 20,
        "retained_batches": 2,
        "mean_episode_length": 1 / (1 - GAMMA),
    },
    "sac": {"gamma": GAMMA, "hidden_size": 16, "batch_size": 64, "critic_lr": 5e-3, "actor_lr": 1e-3, "tau": 0.1},
}


def train_adversary(data: cppo.Dataset, seed: int, algorithm: cppo.CPPO) -> tuple[np.ndarray, np.ndarray]:
    """The final policy and halting probabilities, each [states, actions]."""
    settings, context = validate_config(TrainConfig, SETTINGS), DeviceContext(torch.device("cpu"), torch.float32)
    fit = DynamicsTrainer(data, settings.model, context, seed)
    buffer = fit.data
    while fit.step_count < fit.total_steps:
        fit.run_steps()
    learner = Learner(algorithm, fit.dynamics, buffer, settings, context)
    learner.pretrain()
    while learner.step_count < settings.total_updates:
        run_alone(learner.run_iteration())
    with torch.no_grad():
        states = buffer.normalizer.normalize_observation(torch.eye(STATES))
        prediction = fit.dynamics.predict_transition(
            states.repeat_interleave(ACTIONS, 0), torch.eye(ACTIONS).repeat(STATES, 1)
        )
        return learner.agent.actor(states)[0].numpy(), learner.method.halt(prediction).view(STATES, ACTIONS).numpy()


def compute_values(seed: int, **settings: int) -> tuple[float, float, float]:
    """The policy's value in the MLE, under the deep adversary, and under the worst halting model.

    `settings` are those of `CPPO` that differ from the defaults.
    """
    rng = np.random.default_rng(seed)
    rewards = rng.random((STATES, ACTIONS))
    rewards -= rewards.min()
    pairs = rng.choice(rewards.size, ROWS, p=rng.dirichlet(np.full(rewards.size, 3.0)))
    state, action = np.divmod(pairs, ACTIONS)
    arrays = {
        "observations": np.eye(STATES)[state],
        "actions": action,
        "rewards": rewards[state, action],
        "next_observations": np.eye(STATES)[SUCCESSOR[state, action]],
        "terminals": np.zeros(ROWS, bool),
    }
    policy, halts = train_adversary(cppo.load_dataset(arrays), seed, cppo.CPPO(xi=XI, **settings))

    def compute_value(halt: np.ndarray) -> float:
        kernel = np.einsum("sa,sat->st", policy * (1 - halt.reshape(policy.shape)), np.eye(STATES)[SUCCESSOR])
        return float(np.linalg.solve(np.eye(STATES) - GAMMA * kernel, (policy * rewards).sum(1))[state].mean())

    constraint = {"type": "ineq", "fun": lambda halt: XI - np.mean((2 * halt[pairs]) ** 2)}
    starts = rng.uniform(0, 0.1, (10, rewards.size))
    solutions = [
        minimize(compute_value, start, bounds=[(0, 1)] * rewards.size, constraints=constraint) for start in starts
    ]
    return compute_value(0 * halts), compute_value(halts), min(result.fun for result in solutions if result.success)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    torch.set_num_threads(1)
    for name, settings in {"default": {}, "frozen": {"adversary_steps": 0}}.items():
        for seed in parser.parse_args().seeds:
            mle, deep, exact = compute_values(seed, **settings)
            print(f"{name} {seed=}: MLE {mle:.3f} deep {deep:.3f} exact {exact:.3f} {deep / exact - 1:+.1%}")
