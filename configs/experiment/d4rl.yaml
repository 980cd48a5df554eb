# @package _global_
# The nine locomotion datasets of the usual D4RL table, five seeds each. Add `algo=...` or `preset=...` to compare.
extrapolate: true  # on these large datasets, a good policy runs faster than any logged step
hydra:
  mode: MULTIRUN
  sweep:
    dir: runs/d4rl
  sweeper:
    params:
      data: >-
        halfcheetah-medium-v2,hopper-medium-v2,walker2d-medium-v2,
        halfcheetah-medium-replay-v2,hopper-medium-replay-v2,walker2d-medium-replay-v2,
        halfcheetah-medium-expert-v2,hopper-medium-expert-v2,walker2d-medium-expert-v2
      seed: range(5)
