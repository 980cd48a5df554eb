import pytest
import torch
from scipy.stats import ttest_1samp

from cppo_torch.common.outcomes import get_outcome_name
from cppo_torch.evaluation.offline.estimates import Estimate
from cppo_torch.evaluation.offline.result import Evidence, decide_outcome

EVIDENCE = Evidence(Estimate(5, 0, 20), 1, 0, 1, (-50, 30), 0, 0, "level")


def test_margin_matches_scipy_interval():
    values = torch.tensor([1.0, 4.0, 2.5, -3.0])
    estimate, interval = Estimate.from_samples(values), ttest_1samp(values.numpy(), 0).confidence_interval(0.9)
    assert (estimate.mean - estimate.margin, estimate.mean + estimate.margin) == pytest.approx(interval)


@pytest.mark.parametrize(
    ("changes", "expected", "text"),
    [
        ({}, "better", "by 4 to 6"),
        ({"gain": Estimate(-5, 0, 20), "return_error": 2}, "worse", "by 3 to 6. Do not deploy"),
        ({"gain": Estimate(-5, 0, 20), "action_novelty": 2}, "undecided", "unlike the logged ones"),
        ({"action_novelty": 2}, "better", "by 4 to 30"),
        ({"gain": Estimate(5, 0, 1)}, "undecided", "One episode"),
        ({"gain": Estimate(5, 4, 20)}, "undecided", "sampling error of 20 episodes. About 40 would"),
        ({"model_margin": 6}, "undecided", "within the model's error"),
        ({"novelty_margin": 6}, "undecided", "within the model's error"),
        ({"novelty_margin": 6, "gain": Estimate(-5, 0, 20)}, "worse", "by 4 to 11"),
        ({"range_margin": 6}, "undecided", "takes level beyond"),
        ({"clipped_fraction": 0.2}, "undecided", "20% of its actions"),
    ],
)
def test_outcome_states_interval_or_missing_data(changes, expected, text):
    outcome = decide_outcome(EVIDENCE._replace(**changes))
    assert get_outcome_name(outcome._asdict()) == expected and text in outcome.verdict
    assert -50 <= outcome.gain_interval[0] <= outcome.gain <= outcome.gain_interval[1] <= 30
