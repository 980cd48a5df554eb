from helpers import toy

import cppo_torch as cppo
from cppo_torch.replay.batch import TransitionBatch


def test_samples_cover_exactly_the_retained_batches():
    learner = toy.build_learner(cppo.MLE(), sac={"real_ratio": 0.0}, rollout={"retained_batches": 3})
    generated_actions = []
    for index in range(5):
        steps = learner.collect_rollouts(index).transitions
        generated_actions.append(set(steps.action[:, 0].tolist()))
        sampled = TransitionBatch.unpack(learner.sample_batches(400, index), 2).action
        assert set(sampled.flatten().tolist()) == set.union(*generated_actions[-3:])
