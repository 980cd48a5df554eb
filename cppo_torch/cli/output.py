"""What the commands print: progress on standard error, results on standard output."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from cppo_torch.common.outcomes import get_outcome_name
from cppo_torch.common.text import format_fields
from cppo_torch.evaluation.offline.result import format_value

VALUE_LABELS = {
    "pessimistic_value": "pessimistic",
    "mle_value": "in the fitted model",
    "fqe_value": "by fitted Q evaluation",
    "simulated_value": "in the environment",
}


def configure_logging(logger_name: str = "cppo_torch") -> None:
    """Send the messages of `logger_name` to standard error, from the level INFO."""
    logger = logging.getLogger(logger_name)
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False


def print_result(result: Mapping[str, Any]) -> None:
    """Print the result of `train`, `resume` or `evaluate`."""
    fields = {}
    if result["return_mean"] is not None:
        episode_count = len(result["returns"])
        fields["return"] = f"{result['return_mean']:.1f} +- {result['return_std']:.1f} over {episode_count} episodes"
    if result["score"] is not None:
        fields["score"] = f"{result['score']:.1f}"
    if result.get("xi"):
        fields["constraint"] = f"{result['constraint']:.3g}, with radius {result['xi']:.3g}"
    if result.get("pessimistic_value") is not None:
        fields |= format_offline_metrics(result)
    if result.get("verdict"):
        fields["verdict"] = result["verdict"]
    if selected := result.get("selected"):
        fields["policy"] = "the clone of the logged behaviour" if result["fallback"] else f"checkpoint {selected}"
    if "updates" in result:
        fields["run"] = f"{result['out']} ({result['updates']:,} updates in {result['seconds']:.0f} s)"
    elif "out" in result:
        fields["files"] = result["out"]
    print(format_fields(fields))


def format_offline_metrics(result: Mapping[str, Any]) -> dict[str, str]:
    values = [
        f"{format_value(result[key])} {label}" for key, label in VALUE_LABELS.items() if result.get(key) is not None
    ]
    fields = {
        "value": f"{', '.join(values)}\ndiscounted by {result['gamma']:g} over {result['horizon']} steps; "
        f"immediate failure has value {format_value(result['failure_value'])}",
    }
    if result.get("gain_interval"):  # the result of an earlier release has none
        fields["logged"] = f"value {format_logged_value(result)}"
        fields["gain"] = f"{format_value(result['gain'])}, in the interval {format_interval(result)}"
    fields["coverage"] = f"{result['coverage']:.0%} of the policy's steps"
    if result.get("violation_rate") is not None:
        fields["limits"] = f"exceeded in an estimated {result['violation_rate']:.2%} of the policy's steps"
    if errors := result["state_error"]:
        fields["model"] = (
            f"state error {', '.join(f'{error:.2g}' for error in errors.values())} at steps {', '.join(errors)}; "
            f"its 90% intervals cover {', '.join(f'{fraction:.0%}' for fraction in result['calibration'].values())}"
        )
    return fields


def format_logged_value(result: Mapping[str, Any]) -> str:
    return f"{format_value(result['behaviour_value'])} +- {format_value(result['behaviour_error'])}"


def format_interval(result: Mapping[str, Any]) -> str:
    return " to ".join(map(format_value, result["gain_interval"]))


def print_ranking(results: Sequence[Mapping[str, Any]]) -> None:
    """Print the result of `rank` as a table."""
    from cppo_torch.reporting.formats import Table, format_plain_text

    rows: list[list[Any]] = [
        [
            *(format_value(result[key]) for key in ("pessimistic_value", "value_error", "mle_value")),
            f"{result['coverage']:.0%}",
            format_interval(result),
            get_outcome_name(result),
            result["policy"],
        ]
        for result in results
    ]
    note = f"The logged behaviour's value is {format_logged_value(results[0])}."
    header = ["Pessimistic", "+-", "Fitted", "Coverage", "Gain", "Verdict", "Policy"]
    print(format_plain_text([Table("Ranking", note, header, rows)]))
