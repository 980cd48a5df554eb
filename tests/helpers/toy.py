"""A small linear system with known noise, and settings that train on it in a fraction of a second."""

import numpy as np

import cppo_torch as cppo
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.dynamics.trainer import DynamicsTrainer
from cppo_torch.nn.device import DeviceContext
from cppo_torch.training.learner import Learner

NOISE = np.array([0.02, 0.1])
TINY = {
    "steps": 60,
    "progress": False,
    "model": {"ensemble_size": 3, "hidden_size": 16, "num_layers": 2, "steps": 120, "batch_size": 64},
    "rollout": {"batch_size": 40, "length": 6, "interval": 20, "retained_batches": 2},
    "sac": {"gamma": 0.99, "hidden_size": 16, "batch_size": 32},
    "eval": {"episodes": 2},
}


def tiny(**changes):
    merged = {key: TINY[key] | value for key, value in changes.items() if key in TINY and isinstance(value, dict)}
    return TINY | changes | merged


def overrides(**changes):
    """The same settings as command-line words."""
    groups = {key: value if isinstance(value, dict) else {"": value} for key, value in tiny(**changes).items()}
    return [f"{key}{name and '.'}{name}={value}" for key, group in groups.items() for name, value in group.items()]


def mean_step(state, action):
    return 0.9 * state + 0.3 * action * [1, -1]


def arrays(episodes=20, length=50, seed=0):
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (episodes, length, 1))
    states = np.empty((episodes, length + 1, 2))
    states[:, 0] = rng.normal(0, 0.4, (episodes, 2))
    for t in range(length):
        states[:, t + 1] = mean_step(states[:, t], actions[:, t]) + NOISE * rng.normal(size=(episodes, 2))
    observations = states[:, :-1].reshape(-1, 2)
    return {
        "observations": observations,
        "actions": actions.reshape(-1, 1),
        "rewards": -np.square(observations[:, 0] - 0.5),
        "next_observations": states[:, 1:].reshape(-1, 2),
        "terminals": np.zeros(episodes * length, bool),
        "timeouts": np.arange(episodes * length) % length == length - 1,
    }


def dataset(**keywords):
    return cppo.load_dataset(arrays(**keywords))


def fit_dynamics(data, **changes):
    settings = validate_config(TrainConfig, tiny(**{"device": "cpu", "precision": "float32", **changes}))
    context = DeviceContext.from_config(settings)
    fit = DynamicsTrainer(data, settings.model, context, settings.seed)
    while fit.step_count < fit.total_steps:
        fit.run_steps()
    return fit, settings, context


def build_learner(algorithm, data=None, **changes):
    fit, settings, context = fit_dynamics(data or dataset(), **changes)
    result = Learner(algorithm, fit.dynamics, fit.data, settings, context).to(context.device)
    result.pretrain()
    return result
