"""The algorithms' settings. Each builds its method on demand, so that listing them does not import torch."""

import os
import sys
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from cppo_torch.config.validation import define_setting
from cppo_torch.errors import InputError

if TYPE_CHECKING:
    from cppo_torch.algos.base import Method, TrainingComponents

DEFAULT_SLOPE = 2.2
ALGORITHMS: dict[str, type[Algorithm]] = {}


@dataclass
class Algorithm:
    """Subclass it as a dataclass of settings, with a `name` for `algo=NAME` and a `build`."""

    name: ClassVar[str]
    uses_model: ClassVar[bool] = True
    selects_policy: ClassVar[bool] = False  # whether the setting `select` applies
    prefers_model_gradient: ClassVar[bool] = False  # whether `rollout.gradient_steps` can default to more than 0

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return
        if cls.name in ALGORITHMS and ALGORITHMS[cls.name].__module__ == __name__:
            raise InputError(f"{cls.__name__} has name={cls.name!r}, which belongs to a built-in algorithm")
        ALGORITHMS[cls.name] = cls

    def to_record(self) -> dict[str, Any]:
        """Return the name and the settings, as `run.json` stores them."""
        if ALGORITHMS.get(getattr(self, "name", "")) is not type(self):
            raise InputError(
                f"{type(self).__name__} needs a unique class attribute `name`, by which `resume` finds the class"
            )
        return {"name": self.name, **asdict(self)}

    def build(self, parts: TrainingComponents) -> Method:
        raise NotImplementedError


def load_plugins() -> None:
    """Import the modules named in `CPPO_PLUGINS`, which may be in the working directory. No stored file names one."""
    for module in filter(None, os.environ.get("CPPO_PLUGINS", "").split(",")):
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            import_module(module)
        except ImportError as error:
            raise InputError(f"CPPO_PLUGINS names {module!r}, which cannot be imported: {error}") from None


def find_algorithm(name: str) -> type[Algorithm]:
    load_plugins()
    if name not in ALGORITHMS:
        raise InputError(f"unknown algorithm {name!r}; choose from {', '.join(ALGORITHMS)}, or set CPPO_PLUGINS")
    return ALGORITHMS[name]


class BuiltInAlgorithm(Algorithm):
    method_path: ClassVar[str]  # "module.Class" in this package

    def build(self, parts: TrainingComponents) -> Method:
        module, class_name = self.method_path.rsplit(".", 1)
        return getattr(import_module(f"{__name__}.{module}"), class_name)(parts, self)


@dataclass
class CPPO(BuiltInAlgorithm):
    """The best policy under the worst model within a mean squared L1 distance `xi` of the MLE, on the data."""

    name, method_path, selects_policy = "cppo", "cppo.method.CPPOMethod", True
    prefers_model_gradient = True
    xi: float | None = define_setting(
        None, "Radius, as a mean squared L1 distance from the MLE. Null derives it from risk.", gt=0, lt=4
    )
    risk: float | None = define_setting(
        None,
        "Mean halting probability of a dataset step, which sets the radius if xi is null. "
        "Null is 0.05 * (1 - discount), or 0.1 without halting; less if the model has little error.",
        gt=0,
        lt=1,
    )
    adversary: str = define_setting(
        "halt+blend",
        "Model perturbations: halt moves to the failure state, shift moves the mean in any direction, "
        "and blend moves it within the ensemble's span.",
        choices=("halt+blend", "halt", "blend", "shift", "halt+shift"),
    )
    slope: float = define_setting(
        DEFAULT_SLOPE, "Coefficient of novelty in the adversary's logit; 0 ignores novelty.", ge=0
    )
    range_slope: float = define_setting(
        20.0, "Increase of the adversary's logit for each std that a state lies beyond the dataset's range.", ge=0
    )
    width: int = define_setting(
        64, "Hidden size of the state-action network in the adversary's logit; 0 for none.", ge=0
    )
    max_logit: float | None = define_setting(4.0, "Bound on that network's output. Null is no bound.", gt=0)
    adapt_max_logit: bool = define_setting(
        True,
        "Scale max_logit by (8 / state and action features)^1.5, between 0.44 and 2, "
        "and reduce it if the model is nearly exact.",
    )
    max_gradient_scale: float = define_setting(
        1000.0, "Maximum factor on that network's gradient at steps where the adversary is weak; 1 disables it.", ge=1
    )
    input_noise: float = define_setting(0.5, "Std of the noise on that network's normalized training inputs.", ge=0)
    adversary_steps: int = define_setting(
        16, "Gradient steps of the adversary after each rollout batch; 0 freezes it.", ge=0
    )
    anchor: float = define_setting(
        0.02, "Actor penalty for deviating from the behavior policy in actions that the data does not excite.", ge=0
    )


@dataclass
class MLE(BuiltInAlgorithm):
    """The control: SAC in the fitted model, with no adversary."""

    name, method_path, prefers_model_gradient = "mle", "base.Method", True


@dataclass
class BC(BuiltInAlgorithm):
    """Behavior cloning."""

    name, method_path, uses_model = "bc", "bc.BCMethod", False


@dataclass
class MOPO(BuiltInAlgorithm):
    """MOPO (Yu et al., 2020): penalize model rewards by the predicted std."""

    name, method_path = "mopo", "mopo.MOPOMethod"
    weight: float = define_setting(2.5, "Coefficient of the reward penalty.", ge=0)


@dataclass
class MOReL(BuiltInAlgorithm):
    """MOReL (Kidambi et al., 2020): halt where the members' discrepancy exceeds a threshold."""

    name, method_path = "morel", "morel.MOReLMethod"
    deviations: float = define_setting(5.0, "Halting threshold, in stds above the dataset's mean discrepancy.", ge=0)
    halt_cost: float = define_setting(0.0, "Reward penalty for halting, in the dataset's reward units.", ge=0)
    quantile: float | None = define_setting(
        None, "Halting threshold as a quantile of the dataset's discrepancies, in place of deviations.", ge=0, le=1
    )
    max_fraction: float | None = define_setting(
        None, "Halting threshold as a fraction of the dataset's maximum discrepancy, in place of deviations.", ge=0
    )


@dataclass
class COMBO(BuiltInAlgorithm):
    """COMBO (Yu et al., 2021): conservative Q-learning on model rollouts."""

    name, method_path = "combo", "combo.COMBOMethod"
    weight: float = define_setting(5.0, "Coefficient of the conservative critic penalty.", ge=0)
    samples: int = define_setting(1, "Actor actions for each state in the penalty, and as many uniform ones.", gt=0)


@dataclass
class RAMBO(BuiltInAlgorithm):
    """RAMBO (Rigter et al., 2022): train the model adversarially against the policy's value."""

    name, method_path = "rambo", "rambo.RAMBOMethod"
    weight: float = define_setting(3e-4, "Coefficient of the adversarial term in the model loss.", ge=0)
    rate: float = define_setting(3e-4, "Learning rate of the adversarial model updates.", gt=0)
    model_steps: int = define_setting(10, "Model updates after each rollout batch.", gt=0)
    batch: int = define_setting(256, "Batch size of the adversarial model updates.", ge=2)


@dataclass
class MOBILE(BuiltInAlgorithm):
    """MOBILE (Sun et al., 2023): penalize Bellman targets by their std over the members."""

    name, method_path = "mobile", "mobile.MOBILEMethod"
    weight: float = define_setting(0.5, "Coefficient of the model-Bellman inconsistency penalty.", ge=0)
    members: int = define_setting(5, "Maximum number of ensemble members in the penalty.", ge=2)
    samples: int = define_setting(1, "Next states sampled from each member.", gt=0)
