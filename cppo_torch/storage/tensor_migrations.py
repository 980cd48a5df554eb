"""Convert the tensor names of checkpoints and policy files in earlier formats to the current names.

A tensor is stored under its path in a state dict. Renaming a module attribute therefore needs a new entry here.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

ADAM_KEYS = {"first": "exp_avg", "second": "exp_avg_sq", "count": "step_count"}
MLP_KEYS = {"net.flat": "net.flat_parameters"}


def add_prefixes(old_prefix: str, new_prefix: str, keys: Mapping[str, str]) -> dict[str, str]:
    return {f"{old_prefix}.{old}": f"{new_prefix}.{new}" for old, new in keys.items()}


# Names in formats 1 to 3, with their names in format 4. `#` stands for a layer index.
SOAP_KEYS = ADAM_KEYS | add_prefixes(
    "bases.#", "preconditioners.#", {"directions": "basis", "covariance": "covariance"}
)
RENAMED_TENSORS = {
    "fit.done": "fit.step_count",
    "fit.held": "fit.holdout_mask",
    "fit.error": "fit.holdout_mse",
    "fit.kept": "fit.weight_snapshots",
    "fit.dynamics.offset": "fit.dynamics.target_mean",
    "fit.dynamics.spread": "fit.dynamics.target_std",
    "fit.dynamics.low": "fit.dynamics.outcome_min",
    "fit.dynamics.high": "fit.dynamics.outcome_max",
    "fit.dynamics.widening": "fit.dynamics.calibration_scale",
    "fit.dynamics.novelty_spread": "fit.dynamics.novelty_std",
    **add_prefixes("fit.dynamics", "fit.dynamics", MLP_KEYS),
    **add_prefixes("fit.optimiser.adam", "fit.optimizer.adam", ADAM_KEYS),
    "learner.done": "learner.step_count",
    "learner.rollouts.state": "learner.rollout_states",
    "learner.rollouts.buffer": "learner.model_buffer.transitions",
    **add_prefixes("learner.agent.actor", "learner.agent.actor", MLP_KEYS),
    **add_prefixes("learner.agent.critic", "learner.agent.critic", MLP_KEYS),
    **add_prefixes("learner.agent.average", "learner.agent.averaged_actor", MLP_KEYS),
    **add_prefixes("learner.agent.target", "learner.agent.target_critic", MLP_KEYS),
    **add_prefixes("learner.agent.actor_adam", "learner.agent.actor_optimizer", SOAP_KEYS),
    **add_prefixes("learner.agent.critic_adam", "learner.agent.critic_optimizer", SOAP_KEYS),
    **add_prefixes("learner.agent.temperature_adam", "learner.agent.temperature_optimizer", ADAM_KEYS),
    "policy.scaler.mean": "policy.normalizer.mean",
    "policy.scaler.spread": "policy.normalizer.std",
    "policy.scaler.least": "policy.normalizer.feature_min",
    "policy.scaler.most": "policy.normalizer.feature_max",
    **add_prefixes("policy.actor", "policy.actor", MLP_KEYS),
}
# The same for the built-in methods, relative to the learner's state dict.
RENAMED_METHOD_TENSORS = {
    "method.points": "method.quadrature_indices",
    "method.weights": "method.quadrature_weights",
    "method.halting.level": "method.halting_adversary.logit_bias",
    "method.shifting.level": "method.shift_adversary.logit_bias",
    **add_prefixes("method.aim", "method.logit", MLP_KEYS),
    **add_prefixes("method.aim.adam", "method.logit.optimizer", ADAM_KEYS),
    **add_prefixes("method.adam", "method.optimizer", ADAM_KEYS),
}


def migrate_tensors(tensors: dict[str, Tensor], stored_format: int, header: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return `tensors` under their current names. Those of the method are left to `migrate_method_tensors`."""
    if stored_format < 4:
        tensors = {_rename_tensor(name): tensor for name, tensor in tensors.items()}
        tensors |= _build_added_tensors(tensors, header.get("spec", {}))
    if stored_format == 1 and (parameters := tensors.get("fit.dynamics.net.flat_parameters")) is not None:
        tensors.setdefault("fit.weight_snapshots", parameters.new_zeros(2, len(parameters)))
    return tensors


def _build_added_tensors(tensors: Mapping[str, Tensor], spec: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the tensors that format 4 added, at the values that leave an earlier run's training unchanged."""
    added: dict[str, Tensor] = {}
    if "fit.step_count" in tensors:
        added |= {f"fit.dynamics.{name}": torch.ones(()) for name in ("state_error", "relative_std")}
        added["fit.dynamics.is_counter"] = torch.zeros(len(tensors["fit.dynamics.target_std"]) - 1, dtype=torch.bool)
    if "policy.normalizer.mean" in tensors:
        for bound in ("action_low", "action_high"):
            added[f"policy.normalizer.{bound}"] = torch.tensor(spec[bound], dtype=torch.float64)
    if (actor := tensors.get("learner.agent.actor.net.flat_parameters")) is not None:
        added["learner.agent.behavior.actor.net.flat_parameters"] = torch.zeros_like(actor)
        added["learner.agent.behavior.residual_std"] = torch.ones(len(spec["choices"] or spec["action_names"]))
        added["learner.agent.behavior.max_entropy"] = torch.zeros(())
    return added


def _rename_tensor(name: str) -> str:
    layer_index = next(filter(str.isdigit, name.split(".")), "#")
    new_name = RENAMED_TENSORS.get(name.replace(f".{layer_index}.", ".#."))
    return new_name.replace("#", layer_index) if new_name else name


def migrate_method_tensors(tensors: Mapping[str, Tensor], expected_names: Collection[str]) -> dict[str, Tensor]:
    """Return a learner's `tensors` with the built-in methods' current names.

    A name in `expected_names`, the learner's state dict, is unchanged: a plugin may use any of the former names.
    """
    return {
        name if name in expected_names else RENAMED_METHOD_TENSORS.get(name, name): tensor
        for name, tensor in tensors.items()
    }
