"""Convert the JSON content of files in earlier formats to the current format."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

from cppo_torch.config.training import DynamicsConfig, RolloutConfig, SACConfig

FORMAT = 8

# For each format, the settings that it added, with the values that reproduce the formats before it. A key is the
# current dotted name: `steps`, `sac.tau`, or `algo.NAME.KEY` for a setting of the algorithm NAME.
ADDED_SETTINGS: dict[int, dict[str, Any]] = {
    2: {
        "rollout.noise": "widened",
        "rollout.jitter": 0.0,
        "rollout.favour": 0.0,
        "sac.foresight": None,
        "sac.optimiser": "adam",
        "sac.critic_lr_decay": 0.0,
        "sac.q_reduction": "min",
    },
    3: {
        "model.shortcut": False,
        "rollout.spread": 0.0,
    },
    4: {
        "model.structured": False,
        "model.mask_counters": False,
        "model.action_margin": None,
        "model.early_step_weight": None,
        "rollout.reward_noise": True,
        "rollout.hide_jitter": True,
        "sac.entropy_from_data": False,
        "algo.cppo.range_slope": 0.0,
        "algo.cppo.max_logit": None,
        "algo.cppo.input_noise": 0.0,
        "algo.cppo.anchor": 0.0,
    },
    5: {
        "model.newton_schulz_steps": 5,
        "rollout.overlap": False,
        "early_stop": False,
        "select": False,
        "algo.cppo.max_gradient_scale": 1.0,
        "algo.cppo.adapt_max_logit": False,
    },
    6: {
        "rollout.gradient_steps": 0,
        "rollout.start_ratio": 0.0,
        "sac.bc_optimiser": "adam",
        "extrapolate": False,
    },
    8: {"rollout.drift": 0.0},
}
FORMER_BASE_STEPS = 20_000
# The defaults that have changed since each format, apart from derived ones. Those of format 3 also stand for 1 and 2.
FORMER_DEFAULTS: dict[int, dict[str, Any]] = {7: ADDED_SETTINGS[8]}
FORMER_DEFAULTS[6] = FORMER_DEFAULTS[7] | {"sac.tau": 0.02, "rollout.jitter": None}
FORMER_DEFAULTS[5] = FORMER_DEFAULTS[6] | ADDED_SETTINGS[6]
FORMER_DEFAULTS[4] = (
    FORMER_DEFAULTS[5]
    | ADDED_SETTINGS[5]
    | {
        "model.hidden_size": 128,
        "sac.hidden_size": 128,
        "model.shortcut": True,
        "rollout.batch_size": 500,
        "sac.num_critics": 2,
    }
)
FORMER_DEFAULTS[3] = (
    FORMER_DEFAULTS[4]
    | ADDED_SETTINGS[4]
    | {"rollout.jitter": 0.3, "algo.cppo.adversary": "halt", "algo.cppo.width": 0, "algo.cppo.adversary_steps": 8}
)
# Formats 1 to 3 used the former setting names, and large numbers where format 4 has null.
RENAMED_SETTINGS = {
    "model": DynamicsConfig.RENAMED_KEYS,
    "rollout": RolloutConfig.RENAMED_KEYS,
    "sac": SACConfig.RENAMED_KEYS,
}
NULL_SENTINELS = {("rollout", "mean_episode_length"): 1e9, ("sac", "averaging_power"): 1e12}


def migrate_json(content: dict[str, Any], stored_format: int) -> dict[str, Any]:
    """Return `content` in the current format. Only `run.json` and `failure.json`, which hold settings, differ."""
    if not isinstance(settings := content.get("settings"), dict):
        return content
    algo = content.get("algo", {})
    if stored_format < 4:
        _rename_settings(settings)
    for added_format, added in ADDED_SETTINGS.items():
        if added_format > stored_format:
            for key, value in added.items():
                group, name = _locate_setting(settings, algo, key)
                group.setdefault(name, value)
    if stored_format < 4:
        _resolve_former_nulls(content, stored_format)
    return content


def apply_former_defaults(
    record: Mapping[str, Any], stored_format: int, is_default: Callable[[str], bool], derived: Mapping[str, float]
) -> dict[str, Any]:
    """Return the migrated `run.json` that `stored_format` had for the request that now gives `record`.

    `is_default` tells whether the request leaves a dotted key, such as `sac.tau` or `algo.width`, at its default.
    `derived` holds that format's defaults that depend on the request. Up to format 3 it omits `steps`.
    """
    former = copy.deepcopy(dict(record))
    format_3_steps = int(round(FORMER_BASE_STEPS * max(record["data"]["rows"] / 10_000, 1) ** 0.25, -3))
    for key, value in (FORMER_DEFAULTS[max(stored_format, 3)] | {"steps": format_3_steps} | dict(derived)).items():
        group, name = _locate_setting(former["settings"], former["algo"], key)
        if name in group and is_default(key.replace("algo.cppo.", "algo.")):
            group[name] = value
    if stored_format < 4:
        _resolve_former_nulls(former, 3)
    return former


def _rename_settings(settings: dict[str, Any]) -> None:
    for group, new_keys in RENAMED_SETTINGS.items():
        settings[group] = {new_keys.get(key, key): value for key, value in settings.get(group, {}).items()}
    for (group, key), sentinel in NULL_SENTINELS.items():
        if settings[group].get(key) == sentinel:
            settings[group][key] = None


def _locate_setting(settings: dict[str, Any], algo: dict[str, Any], dotted_key: str) -> tuple[dict[str, Any], str]:
    """Return the dict that holds `dotted_key`, and the key in it. For another algorithm's setting it is a new dict."""
    match dotted_key.split("."):
        case ["algo", name, key]:
            return algo if algo.get("name") == name else {}, key
        case [group, key]:
            return settings.setdefault(group, {}), key
        case _:
            return settings, dotted_key


def _resolve_former_nulls(content: dict[str, Any], stored_format: int) -> None:
    """Replace a null `model.steps` and `algo.risk` with the values that they had in formats 1 to 3."""
    model, sac, algo = content["settings"]["model"], content["settings"]["sac"], content.get("algo", {})
    if row_count := content.get("data", {}).get("rows"):
        model["steps"] = model.get("steps") or round(18 * math.sqrt(max(row_count, 10_000)))
    if algo.get("name") == "cppo" and algo.get("risk") is None and sac.get("gamma") is not None:
        is_shift = algo.get("adversary") == "shift" and stored_format == 3
        algo["risk"] = 0.1 if is_shift else 0.14 * max(1 - sac["gamma"], 1 / (sac["foresight"] or math.inf))
