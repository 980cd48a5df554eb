"""The metrics of an offline evaluation, and the outcome that follows from them."""

import math
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from cppo_torch.evaluation.offline.estimates import Estimate

MAX_CLIPPED_FRACTION = 0.01
MAX_ACTION_NOVELTY = 0.9  # in stds of the dataset's novelty


class Evidence(NamedTuple):
    """What determines the interval of a policy's gain over the logged behavior. Values are in the user's units."""

    gain: Estimate
    model_margin: float  # what the worst model within the radius takes from the policy's value
    range_margin: float  # what halting beyond the logged range takes in addition
    return_error: float
    gain_limits: tuple[float, float]  # the gains of immediate failure, and of the highest reward at every step
    action_novelty: float  # the mean novelty of the policy's actions in logged states, over that of the logged actions
    clipped_fraction: float  # of the actions, if no task defines their bounds
    unfamiliar_column: str  # the observation that is furthest beyond its logged range
    novelty_margin: float = 0.0  # the value earned in novel steps, beyond the fraction that the dataset has itself

    @property
    def has_novel_actions(self) -> bool:
        return self.action_novelty > MAX_ACTION_NOVELTY

    @property
    def lower_model_margin(self) -> float:
        """The radius is small if the logged behavior is predicted well, which says nothing about novel steps."""
        return max(self.model_margin, self.novelty_margin)

    @property
    def upper_model_margin(self) -> float:
        """Halting takes little from a policy that fails early, so the model's measured error is a lower limit."""
        return max(self.model_margin, self.return_error)

    @property
    def interval(self) -> tuple[float, float]:
        """The lower and the upper bound of the gain. Sampling error and model error add as independent errors.

        A model underrates good policies whose actions it has not seen, so it gives no upper bound for them.
        """
        gain, (min_gain, max_gain) = self.gain.mean, self.gain_limits
        low = gain - self.range_margin - math.hypot(self.gain.margin, self.lower_model_margin)
        high = gain + math.hypot(self.gain.margin, self.upper_model_margin)
        high = math.inf if self.has_novel_actions else high
        return min(max(low, min_gain), gain), max(min(high, max_gain), gain)

    def explain_uncertainty(self) -> str:
        """Return why `interval` does not decide the outcome, and what data would."""
        gain, sample_size = self.gain.mean, self.gain.sample_size
        if self.clipped_fraction > MAX_CLIPPED_FRACTION:
            return (
                f"{self.clipped_fraction:.0%} of its actions lie beyond the logged range, and were evaluated as if "
                "clipped to it. Log such actions to decide."
            )
        if sample_size == 1:
            return "One episode gives no error bar. Log more episodes to decide."
        if self.has_novel_actions and gain < 0:
            return (
                "The model predicts a loss, for actions that are unlike the logged ones. "
                "Do not deploy it before a supervised trial has logged such actions."
            )
        size, model_margin = (
            (gain - self.range_margin, self.lower_model_margin) if gain > 0 else (-gain, self.upper_model_margin)
        )
        if size > model_margin:
            episode_count = math.ceil(sample_size * self.gain.margin**2 / (size**2 - model_margin**2))
            return (
                f"The difference is within the sampling error of {sample_size} episodes. "
                f"About {episode_count:,} would decide it."
            )
        if gain > 0 and self.range_margin > self.lower_model_margin:
            return (
                f"The policy takes {self.unfamiliar_column} beyond its logged range, where no gain is credited. "
                "Do not deploy it before a supervised trial has logged that region."
            )
        return "The difference is within the model's error. Log more rows, with more varied actions, to decide."


@dataclass
class Verdict:
    """The keys of `result.json`. Values are in the user's reward units; see `ReturnDefinition`."""

    pessimistic_value: float
    value_error: float
    mle_value: float
    behaviour_value: float
    behaviour_error: float
    clone_value: float
    failure_value: float
    horizon: int
    verdict_xi: float
    return_error: float
    coverage: float
    unfamiliar_rate: float
    state_error: dict[str, float] | None
    calibration: dict[str, float] | None
    violation_rate: float | None  # the fraction of model steps beyond `state_limits`


class Outcome(NamedTuple):
    """The keys of `result.json` that compare the policy with the logged behavior."""

    gain: float
    gain_interval: list[float]
    lead: float  # the lower end of `gain_interval`
    better: bool
    worse: bool
    verdict: str


def decide_outcome(evidence: Evidence) -> Outcome:
    low, high = evidence.interval
    is_decidable = evidence.clipped_fraction <= MAX_CLIPPED_FRACTION and evidence.gain.sample_size > 1
    better, worse = is_decidable and low > 0, is_decidable and high < 0 and not evidence.has_novel_actions
    if better:
        sentence = f"Better than the logged behaviour, by {format_value(low)} to {format_value(high)}."
    elif worse:
        sentence = f"Worse than the logged behaviour, by {format_value(-high)} to {format_value(-low)}. Do not deploy."
    else:
        sentence = f"Undecided. {evidence.explain_uncertainty()}"
    return Outcome(evidence.gain.mean, [low, high], low, better, worse, sentence)


def build_result(verdict: Verdict, evidence: Evidence) -> dict[str, Any]:
    return asdict(verdict) | decide_outcome(evidence)._asdict()


NO_VERDICT = dict.fromkeys([*(item.name for item in fields(Verdict)), *Outcome._fields])


def format_value(value: float, digits: int = 4) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.{digits}g}"
