import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import load_last_checkpoint, train

import cppo_torch as cppo
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("skip_training_curves")


def get_weights(path):
    return cppo.load_policy(path).network.actor.net.flat_parameters


@pytest.fixture
def candidate_names(monkeypatch):
    """The names of each run's candidates. The first candidate is selected."""
    names = []

    def select_first(_dataset, _fit, _settings, candidates, _page_path, _extrapolate):
        names.append(list(candidates))
        return names[-1][0], {}

    monkeypatch.setattr("cppo_torch.training.trainer.select_policy", select_first)
    return names


def test_only_cppo_selects_and_only_by_default(tmp_path, candidate_names):
    for index, changes in enumerate([{}, {"select": False}, {"algorithm": cppo.MOPO()}, {"extrapolate": True}]):
        train(tmp_path / str(index), **changes)
    assert candidate_names == [["clone", "20", "40", "60"], ["60"], ["60"], ["clone", "60"]]


def test_snapshots_are_the_policies_of_their_checkpoints(tmp_path):
    train(tmp_path, checkpoint_seconds=0, keep=9, verdict=False)
    expected = [get_weights(RunDirectory(tmp_path).get_checkpoint_path(count)) for count in (20, 40)]
    assert load_last_checkpoint(tmp_path)["learner.snapshots.weights"].equal(torch.stack(expected))


def test_result_scores_the_delivered_and_the_last_policy(tmp_path, candidate_names):
    result = train(tmp_path, data=cppo.collect("Pendulum-v1", 400), checkpoint_seconds=0, keep=9)
    first, *_, last = RunDirectory(tmp_path).checkpoints()
    assert get_weights(tmp_path).equal(get_weights(first))
    returns = [cppo.evaluate(path, episodes=2)["return_mean"] for path in (tmp_path, last)]
    assert [result["return_mean"], result["last_return_mean"]] == pytest.approx(returns) and len(set(returns)) == 2


def test_run_with_corrupted_checkpoints_delivers_the_clone(tmp_path, monkeypatch):
    build_candidates = Trainer.build_candidates

    def corrupt_checkpoints(trainer, learner):
        candidates = build_candidates(trainer, learner)
        for name in candidates.keys() - {"clone"}:
            candidates[name].network.actor.net.get_output_layer()[1].fill_(-9)  # the reward needs positive actions
        return candidates

    monkeypatch.setattr(Trainer, "build_candidates", corrupt_checkpoints)
    result = train(tmp_path, data=toy.dataset(), rollout={"batch_size": 60})
    assert (result["selected"], result["fallback"]) == ("clone", True) and RunDirectory(tmp_path).page.exists()
    assert np.abs(cppo.load_policy(tmp_path)([0.0, 0.0])) < 0.5
