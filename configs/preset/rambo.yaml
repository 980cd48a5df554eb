# @package _global_
defaults:
  - _paper
  - override /algo: rambo
  - _self_

steps: 2000000
algo:
  weight: >-
    ${tuned:${data}, {
    halfcheetah-medium-v2: 3e-4, hopper-medium-v2: 3e-4, walker2d-medium-v2: 0.0,
    halfcheetah-medium-replay-v2: 3e-4, hopper-medium-replay-v2: 3e-4, walker2d-medium-replay-v2: 0.0,
    halfcheetah-medium-expert-v2: 0.0, hopper-medium-expert-v2: 0.0, walker2d-medium-expert-v2: 3e-4}}
  model_steps: 250
rollout:
  length: >-
    ${tuned:${data}, {
    halfcheetah-medium-v2: 5, hopper-medium-v2: 5, walker2d-medium-v2: 5,
    halfcheetah-medium-replay-v2: 5, hopper-medium-replay-v2: 5, walker2d-medium-replay-v2: 5,
    halfcheetah-medium-expert-v2: 5, hopper-medium-expert-v2: 5, walker2d-medium-expert-v2: 2}}
  interval: 250
  retained_batches: 20
sac: {real_ratio: 0.5, bc_pretrain_steps: 20000}
