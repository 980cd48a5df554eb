"""Parse `key=value` arguments, in Hydra's override grammar, into a validated config class."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from itertools import takewhile
from pathlib import Path
from typing import get_origin, get_type_hints

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from cppo_torch.cli.help import HELP_FLAGS, HelpRequest
from cppo_torch.cli.quoting import quote_arguments
from cppo_torch.config.description import list_settings
from cppo_torch.config.validation import describe_unknown_key, validate_config
from cppo_torch.errors import InputError


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Convert the exceptions of Hydra and OmegaConf to a one-line `InputError` that names the key."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} is required") from None
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__context__ if isinstance(error.__context__, OmegaConfBaseException) else error
        full_key, key, config_class = (getattr(cause, name, None) for name in ("full_key", "key", "object_type"))
        if full_key and key and is_dataclass(config_class) and key not in {item.name for item in fields(config_class)}:
            message = describe_unknown_key(config_class, key, full_key.removesuffix(key))  # type: ignore[arg-type]
            raise InputError(message) from None
        reason = " ".join(str(cause).split("full_key:")[0].split("Config search path:")[0].split())
        raise InputError(f"{full_key}: {reason}" if full_key else reason) from None


def parse_arguments[T](config_class: type[T], argv: Sequence[str], usage: str, *positional_keys: str) -> T:
    """Return a validated `config_class` from `argv`, or raise a `HelpRequest` if it contains `--help`.

    Leading arguments that do not start with `key=` are assigned to `positional_keys`; a list takes all of them.
    """
    settings = list_settings(config_class)
    if HELP_FLAGS & set(argv):
        raise HelpRequest(usage, {"Settings": settings})
    config, arguments = OmegaConf.structured(config_class), list(argv)

    def is_positional(argument: str) -> bool:
        key, separator, _ = argument.partition("=")
        return not separator or not key.replace(".", "_").isidentifier() or Path(argument).exists()

    with translate_hydra_errors():
        for key in positional_keys:
            if not (values := list(takewhile(is_positional, arguments))):
                break
            is_list = get_origin(get_type_hints(config_class)[key]) is list
            config[key] = values if is_list else values[0]
            del arguments[: len(values) if is_list else 1]
        for override in OverridesParser.create().parse_overrides(quote_arguments(arguments, settings)):
            if override.is_sweep_override():
                raise InputError(f"{override.key_or_group} takes one value; write a list as [a,b]")
            OmegaConf.update(config, override.key_or_group, override.value(), merge=False)
        return validate_config(config_class, OmegaConf.to_object(config))
