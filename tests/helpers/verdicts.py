"""Offline evaluation settings that are accurate on the toy system."""

from helpers.judged import JUDGE

# Five members, as by default: the novelty of three is so noisy that a finding depends on the seed.
ACCURATE_JUDGE = JUDGE | {
    "model": JUDGE["model"] | {"steps": 400, "ensemble_size": 5},
    "clone_steps": 200,
    "fqe_steps": 0,
}

FQE_JUDGE = ACCURATE_JUDGE | {"fqe_steps": 1000}
