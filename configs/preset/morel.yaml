# @package _global_
defaults:
  - _paper
  - override /algo: morel
  - _self_

algo:
  # A dataset has one kind of threshold: deviations apply where the other two keys are null.
  quantile: >-
    ${tuned:${data}, {
    halfcheetah-medium-v2: null, hopper-medium-v2: 0.998, walker2d-medium-v2: 0.99,
    halfcheetah-medium-replay-v2: null, hopper-medium-replay-v2: null, walker2d-medium-replay-v2: null,
    halfcheetah-medium-expert-v2: null, hopper-medium-expert-v2: 0.995, walker2d-medium-expert-v2: null,
    default: 0.995}}
  max_fraction: >-
    ${tuned:${data}, {
    halfcheetah-medium-replay-v2: 0.3, hopper-medium-replay-v2: 0.25,
    halfcheetah-medium-expert-v2: 0.3, walker2d-medium-expert-v2: 0.3, default: null}}
  deviations: "${tuned:${data}, {walker2d-medium-replay-v2: 4.0, default: 3.0}}"
  halt_cost: >-
    ${tuned:${data}, {
    halfcheetah-medium-v2: 10.0, walker2d-medium-v2: 30.0, walker2d-medium-replay-v2: 10.0,
    walker2d-medium-expert-v2: 30.0, default: 50.0}}
rollout: {batch_size: 1000, length: 500}
sac:
  real_ratio: "${tuned:${data}, {walker2d-medium-replay-v2: 0.05, default: 0.5}}"
  fixed_temperature: "${tuned:${data}, {hopper-medium-v2: 0.2, hopper-medium-expert-v2: 0.2, default: null}}"
  bc_pretrain_steps: 20000
