"""Write a policy for use without this package, and check the file against the policy before keeping it."""

import json
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cppo_torch.common.atomic_write import require_new_path, write_atomically
from cppo_torch.data.spec import Spec
from cppo_torch.errors import CPPOError, InputError
from cppo_torch.policies.onnx import ActionFunction, write_onnx
from cppo_torch.policies.policy import Policy, load_policy
from cppo_torch.storage.datasets import serialize_spec

TOLERANCE = 1e-4  # in the action's units, or of half its range if that is above 1
MAX_FLOAT32_OFFSET = 1e4  # a column whose mean is more standard deviations from zero needs float64 inputs


class ExportModule(nn.Module):
    """Maps observations [batch, observation] to actions, and to a flag [batch] for rows outside the dataset's range."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network = policy.network

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(observation), self.network.normalizer.is_out_of_range(observation)


class StatefulExportModule(ExportModule):
    """Takes one observation and the rest of the row as `state`, and also returns the state for the next step."""

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        row = torch.cat([observation, state], -1)
        action, unfamiliar = super().forward(row)
        action_columns = action[:, None] if self.network.normalizer.discrete else action
        return action, unfamiliar, torch.cat([action_columns.to(row.dtype), row], -1)[:, : state.shape[1]]


def export(policy: Policy | str | PathLike[str], file: str | PathLike[str], *, stateful: bool = False) -> None:
    """Write a policy, or a run's, as a new `.onnx` or `.pt2` file. With `stateful`, the file updates the history."""
    path = Path(file).expanduser()
    if path.suffix not in WRITERS:
        raise InputError(f"{path}: the name must end in {' or '.join(WRITERS)}")
    require_new_path(path)
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    if stateful and policy.spec.history == 1:
        raise InputError("stateful=true needs a policy with history above 1; this one has no state")
    rows, batch_size = sample_observations(policy), torch.export.Dim("batch")
    inputs = tuple(part.clone() for part in rows.tensor_split([policy.spec.sizes[0]] if stateful else [], 1))
    module = (StatefulExportModule if stateful else ExportModule)(policy).eval()
    program = torch.export.export(module, inputs, dynamic_shapes=({0: batch_size},) * len(inputs))
    with write_atomically(path) as temporary_path:
        run = WRITERS[path.suffix](program, policy.spec, temporary_path)
        for batch in (rows[:1], rows):
            verify_actions(policy, batch.numpy(), run(batch.numpy()))


def sample_observations(policy: Policy) -> Tensor:
    """Return observations with the dataset's mean and std, in the exported file's input dtype."""
    normalizer = policy.network.normalizer
    rows = normalizer.denormalize_state(
        torch.randn(256, normalizer.state_size, generator=torch.Generator().manual_seed(0))
    )
    needs_float64 = (normalizer.mean.abs() > MAX_FLOAT32_OFFSET * normalizer.std) & (normalizer.std > 0)
    return rows if needs_float64.any() or not rows.float().isfinite().all() else rows.float()


def verify_actions(policy: Policy, rows: np.ndarray, actions: np.ndarray) -> None:
    half_range = np.subtract(policy.spec.action_high, policy.spec.action_low) / 2
    tolerance = 0 if policy.spec.choices else TOLERANCE * np.maximum(half_range, 1)
    error = np.abs(actions - policy(rows))
    if not (error <= tolerance).all():
        raise CPPOError(
            f"the exported actions differ from the policy's by up to {error.max():.3g}; nothing was written"
        )


def write_torch(program: torch.export.ExportedProgram, spec: Spec, path: Path) -> ActionFunction:
    with path.open("wb+") as file:
        torch.export.save(program, file, extra_files={"cppo": json.dumps(serialize_spec(spec))})
        file.seek(0)
        module = torch.export.load(file).module()
    boundaries = [spec.sizes[0]] if len(program.graph_signature.user_inputs) > 1 else []
    return lambda rows: module(*torch.from_numpy(rows).tensor_split(boundaries, 1))[0].numpy()


WRITERS = {".onnx": write_onnx, ".pt2": write_torch}
