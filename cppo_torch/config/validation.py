"""Declare settings as dataclass fields, and validate values against them."""

from collections.abc import Mapping, Sequence
from dataclasses import field, fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, get_origin, get_type_hints

from cppo_torch.errors import InputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def define_setting(default: Any, description: str, *, choices: Sequence[str] = (), **bounds: float) -> Any:
    """Return a dataclass field with a description, and either `choices` or the `bounds` `gt`, `ge`, `lt` and `le`.

    A callable `default`, such as `list` or a config class, is the field's default factory.
    """
    metadata = {"description": description, "choices": tuple(choices), "bounds": tuple(bounds.items())}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


def validate_config[T](config_class: type[T], values: Any, prefix: str = "") -> T:
    """Return a new `config_class` from a nested mapping or an instance.

    An unknown key, a wrong type or a value out of bounds raises an `InputError` that names `prefix` + key. A class
    may map its former keys to the current ones in `RENAMED_KEYS`, for that message.
    """
    values = vars(values) if isinstance(values, config_class) else values
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix.rstrip('.')}={values!r} must be a dict or a {config_class.__name__}")
    declared = {item.name: item for item in fields(config_class)}  # type: ignore[arg-type]
    hints, validated = get_type_hints(config_class), {}
    for key, value in values.items():
        if key not in declared:
            raise InputError(describe_unknown_key(config_class, key, prefix))
        if is_dataclass(hints[key]):
            validated[key] = validate_config(hints[key], value, f"{prefix}{key}.")
        else:
            metadata = declared[key].metadata
            bounds = dict(metadata.get("bounds", ()))
            validated[key] = validate_value(prefix + key, value, hints[key], metadata.get("choices", ()), **bounds)
    return config_class(**validated)


def describe_unknown_key(config_class: type, key: str, prefix: str = "") -> str:
    """Return the error message for a `key` that `config_class` does not declare."""
    if new_key := getattr(config_class, "RENAMED_KEYS", {}).get(key):
        return f"the setting {prefix}{key} is now {prefix}{new_key}"
    names = [item.name for item in fields(config_class)]
    if matches := get_close_matches(str(key), names):
        return f"unknown setting {prefix}{key}; did you mean {' or '.join(matches)}?"
    return f"unknown setting {prefix}{key}; the settings are {', '.join(names) or 'none'}"


def validate_value(name: str, value: Any, hint: Any, choices: Sequence[str] = (), **bounds: float) -> Any:
    """Return `value` if it has the type `hint` and satisfies `choices` and `bounds`, or raise an `InputError`.

    The only conversions are from a NumPy scalar, from an integer to a float, and from a list to a tuple.
    """
    from pydantic import ValidationError  # imported on use, which keeps `--help` fast

    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, list) and (get_origin(hint) or hint) is tuple:
        value = tuple(value)  # JSON stores a tuple as a list
    try:
        value = _build_adapter(hint, tuple(bounds.items())).validate_python(value, strict=True)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "must")
        raise InputError(f"{name}={value!r} {reason}") from None
    if choices and value is not None and value not in choices:
        raise InputError(f"{name}={value!r} must be one of {', '.join(choices)}")
    return value


@cache
def _build_adapter(hint: Any, bounds: tuple[tuple[str, Any], ...]) -> TypeAdapter[Any]:
    from pydantic import ConfigDict, Field, TypeAdapter

    options = ConfigDict(allow_inf_nan=not bounds, arbitrary_types_allowed=True)
    return TypeAdapter(Annotated[hint, Field(**dict(bounds))], config=options)
