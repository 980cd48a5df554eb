"""Find config files, and layer a user's own file over the package's defaults."""

from argparse import ArgumentParser
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from cppo_torch.config.description import REQUIRED, flatten_config
from cppo_torch.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
BASE_CONFIG, USER_CONFIG = "train", "user_config"
GROUPS = ("algo", "preset", "experiment")


def get_tuned_value(data: Any, values: Mapping[str, Any]) -> Any:
    """Resolve `${tuned:${data}, {NAME: VALUE, ...}}` for the dataset NAME, or a file that is named after it.

    The NAME `default` applies to every other dataset.
    """
    name = Path(str(data)).name.removesuffix(".hdf5").replace("_", "-")
    if name not in values and "default" not in values:
        raise InputError(f"the preset has no value for data={data}; set this key on the command line")
    return values[name if name in values else "default"]


OmegaConf.register_resolver("tuned", get_tuned_value, replace=True)  # on import, so that workers have it


def list_group_options(group: str) -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (CONFIGS / group).glob("[!_]*.yaml")))


def resolve_config_flags(argv: list[str]) -> list[str]:
    """Return the arguments for Hydra that apply `--config-name` and `experiment=` in `argv`."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("--config-name", "-cn", default=BASE_CONFIG)
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp", type=Path)
    parser.add_argument("--cfg", "-c")  # declared so that `-c` is not taken for an abbreviation
    flags, _ = parser.parse_known_args(argv)
    directory = flags.config_dir or Path()
    arguments = [*argv, "--config-path", str(CONFIGS)]
    if flags.config_dir:
        arguments += ["--config-dir", str(directory)]
    experiments = [argument.removeprefix("experiment=") for argument in argv if argument.startswith("experiment=")]
    if flags.config_name != BASE_CONFIG:
        path = (directory / flags.config_name).expanduser()
        content = read_yaml(path if path.suffix in (".yaml", ".yml") else path.with_name(f"{path.name}.yaml"))
        for key, value in flatten_config(content):
            if value == REQUIRED and not any(argument.startswith(f"{key}=") for argument in argv):
                raise InputError(f"{key}= is required, since {flags.config_name} has {key}: {REQUIRED}")
        experiments = experiments or [content.get("experiment", "")]
        ConfigStore.instance().store(USER_CONFIG, build_primary_config(content), replace=True)
        arguments += ["--config-name", USER_CONFIG]
    if any(is_sweep_experiment(name, directory) for name in experiments):
        arguments.append("hydra.mode=MULTIRUN")  # Hydra does not let a config group set the mode
    return arguments


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML file `path`."""
    try:
        content = OmegaConf.load(path)
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, DictConfig):
        raise InputError(f"{path} must hold a mapping from settings to values")
    return OmegaConf.to_container(content)  # type: ignore[return-value]


def build_primary_config(content: dict[str, Any]) -> DictConfig:
    """Return a Hydra config that applies `content` over `BASE_CONFIG`. `algo: NAME` selects as `algo=NAME` does."""
    defaults = [entry for entry in content.get("defaults", []) if entry not in (BASE_CONFIG, "schema", "_self_")]
    config = OmegaConf.create()
    for key, value in flatten_config(content):
        if (group := key.removesuffix(".name")) in GROUPS:
            defaults.append({f"override /{group}": value})
        else:
            OmegaConf.update(config, key, value)
    config.defaults = [BASE_CONFIG, *defaults, "_self_"]
    return config


def is_sweep_experiment(name: str, directory: Path) -> bool:
    """Return whether the experiment `name`, of the package or in `directory`, is a sweep."""
    if name in list_group_options("experiment"):
        return True
    path = directory / "experiment" / f"{name}.yaml"
    return path.is_file() and any(key.startswith("hydra.sweeper.") for key, _ in flatten_config(read_yaml(path)))
