"""Convert the caller's arrays to float64 or int64. Errors name the array, the index and the value."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.errors import InputError

PROBABILITY_TOLERANCE = 1e-6
MAX_MAGNITUDE = 1e100
MAX_DENSE_STATES = 1024
MAX_DENSE_ENTRIES = 50_000_000

Shape = tuple[int | None, ...]


def _locate_entry(name: str, invalid: np.ndarray) -> tuple[str, tuple[int, ...]]:
    index = tuple(int(i) for i in np.argwhere(invalid)[0])
    return (f"{name}[{', '.join(map(str, index))}]" if index else name), index


def _validate_numeric(name: str, value: ArrayLike, shape: Shape) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {array.dtype}; it must be numeric")
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        expected_shape = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} has shape {list(array.shape)}; expected [{expected_shape}]")
    if array.size == 0:
        raise InputError(f"{name} is empty")
    return array


def get_length(name: str, value: Any) -> int:
    """Return the length of a list or array, without copying it."""
    try:
        return len(value)
    except TypeError:
        raise InputError(f"{name} is {value!r}; it must be a list or an array") from None


def validate_floats(name: str, value: ArrayLike, shape: Shape) -> np.ndarray:
    """Return a finite float64 copy of `value`. `None` in `shape` allows any length."""
    array = _validate_numeric(name, value, shape).astype(np.float64)
    invalid = ~(np.abs(array) <= MAX_MAGNITUDE)
    if invalid.any():
        entry, index = _locate_entry(name, invalid)
        raise InputError(f"{entry} is {array[index]}; it must be finite and at most {MAX_MAGNITUDE:g} in magnitude")
    return array


def validate_indices(name: str, value: ArrayLike, count: int, shape: Shape = (None,)) -> np.ndarray:
    array = _validate_numeric(name, value, shape)
    invalid = ~((array >= 0) & (array < count))
    if array.dtype.kind == "f":
        invalid |= array != np.floor(array)
    if invalid.any():
        entry, index = _locate_entry(name, invalid)
        raise InputError(f"{entry} is {array[index]}; it must be an integer from 0 to {count - 1}")
    return array.astype(np.int64)


def validate_distributions(name: str, value: ArrayLike, shape: Shape) -> np.ndarray:
    """Return probabilities along the last axis, renormalized so that float32 input sums to 1 in float64."""
    array = validate_floats(name, value, shape)
    negative = array < -PROBABILITY_TOLERANCE
    if negative.any():
        entry, index = _locate_entry(name, negative)
        raise InputError(f"{entry} is {array[index]:g}; a probability cannot be negative")
    totals = array.clip(min=0, out=array).sum(-1)
    invalid = np.abs(totals - 1) > PROBABILITY_TOLERANCE
    if invalid.any():
        entry, index = _locate_entry(name, invalid)
        raise InputError(f"{entry} sums to {totals[index]:.8g}; probabilities must sum to 1")
    return array / totals[..., None]


def validate_number(name: str, value: object, low: float, high: float = np.inf, allow_low: bool = False) -> float:
    """Return `value` if it is in the open interval `(low, high)`, or equals `low` and `allow_low` is set."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real) and (low < float(value) < high or (allow_low and value == low)):
        return float(value)
    raise InputError(f"{name} is {value!r}; it must be a number in {'[' if allow_low else '('}{low:g}, {high:g})")


def validate_discount(gamma: object) -> float:
    return validate_number("gamma", gamma, 0, 1, allow_low=True)


def check_limit(quantity: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{quantity}: {size:,} exceeds the limit of {limit:,}")


def check_dense_size(states: int, actions: int, kernels: int = 1) -> None:
    """Check the size of `kernels` dense arrays [s, a, s'] before they are allocated."""
    check_limit("states in a class other than Tabular", states, MAX_DENSE_STATES)
    check_limit(f"entries in {kernels} kernel(s) [s, a, s']", kernels * states * actions * states, MAX_DENSE_ENTRIES)
