"""How the leading axes of a source's arrays map to rows: [steps], [episodes, steps] or [steps, environments]."""

from dataclasses import dataclass

import numpy as np

from cppo_torch.errors import InputError

MIN_SCALAR_SEQUENCE_LENGTH = 9  # 2-D rewards with fewer columns are more likely several objectives
MAX_DISTANCE_RATIO = 0.7  # neighbors in time must be this much closer than neighbors along the other axis


@dataclass(frozen=True)
class ArrayLayout:
    shape: tuple[int, ...]  # the one or two leading axes of the actions
    time_axis: int | None  # None until `infer_time_axis` has seen the values
    has_final_observation: bool  # the observations have one more step than the actions

    def get_observation_shape(self) -> tuple[int, ...]:
        return tuple(
            size + (self.has_final_observation and axis == self.time_axis) for axis, size in enumerate(self.shape)
        )


def infer_layout(
    observation_shape: tuple[int, ...], action_shape: tuple[int, ...], reward_shape: tuple[int, ...] | None
) -> ArrayLayout:
    """Return the layout that the shapes imply. `reward_shape` is None if rewards are computed."""
    shape = action_shape[:2]
    surplus = tuple(a - b for a, b in zip(observation_shape, shape, strict=False))
    if len(surplus) == 2 and shape[1] > 1 and surplus in ((0, 0), (1, 0), (0, 1)):
        has_feature_axis = len(observation_shape) > 2
        if reward_shape is None:
            is_batched = has_feature_axis
        else:
            is_batched = reward_shape[:2] == shape and (has_feature_axis or shape[1] >= MIN_SCALAR_SEQUENCE_LENGTH)
        if is_batched:
            return ArrayLayout(shape, surplus.index(1) if any(surplus) else None, any(surplus))
    has_final_observation = surplus[0] == 1 and (reward_shape is None or reward_shape[0] == shape[0])
    return ArrayLayout((observation_shape[0] - has_final_observation,), 0, has_final_observation)


def infer_time_axis(
    source_name: str, observations: np.ndarray, next_observations: np.ndarray | None, num_envs: int | None
) -> int:
    """Return the axis of `observations` [a, b, ...] along which each row follows the previous one."""
    if num_envs:
        return 0 if num_envs == observations.shape[1] else 1
    if observations.shape[0] == 1:
        return 1
    current = observations[:64, :64].reshape(*observations[:64, :64].shape[:2], -1).astype(float)
    successors = current if next_observations is None else next_observations[:64, :64].reshape(current.shape)
    scale = np.nanstd(current, axis=(0, 1)) + 1e-30
    changes = current[1:] - successors[:-1], current[:, 1:] - successors[:, :-1]
    distances = [np.nanmean(np.abs(change) / scale) for change in changes]
    if min(distances) < MAX_DISTANCE_RATIO * max(distances):
        return int(np.argmin(distances))
    raise InputError(
        f"{source_name}: arrays of shape {observations.shape} could be [steps, environments, ...] or "
        f"[episodes, steps, ...]; set num_envs={observations.shape[1]} for the first, or num_envs=1 for the second"
    )


def flatten_steps(values: np.ndarray, layout: ArrayLayout, steps: slice = slice(None)) -> np.ndarray:
    """Return the `steps` of every sequence as rows, one sequence after another."""
    if len(layout.shape) == 1:
        return values[steps]
    sequences = (values.swapaxes(0, 1) if layout.time_axis == 0 else values)[:, steps]
    return sequences.reshape(-1, *values.shape[2:])
