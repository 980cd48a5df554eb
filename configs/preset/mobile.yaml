# @package _global_
defaults:
  - _paper
  - override /algo: mobile
  - _self_

algo:
  weight: >-
    ${tuned:${data}, {
    halfcheetah-random-v2: 0.5, hopper-random-v2: 5.0, walker2d-random-v2: 2.0,
    halfcheetah-medium-v2: 0.5, hopper-medium-v2: 1.5, walker2d-medium-v2: 0.5,
    halfcheetah-medium-replay-v2: 0.1, hopper-medium-replay-v2: 0.1, walker2d-medium-replay-v2: 0.5,
    halfcheetah-medium-expert-v2: 2.0, hopper-medium-expert-v2: 1.5, walker2d-medium-expert-v2: 1.5}}
  samples: 10
rollout:
  length: >-
    ${tuned:${data}, {
    halfcheetah-random-v2: 5, hopper-random-v2: 5, walker2d-random-v2: 5,
    halfcheetah-medium-v2: 5, hopper-medium-v2: 5, walker2d-medium-v2: 5,
    halfcheetah-medium-replay-v2: 5, hopper-medium-replay-v2: 5, walker2d-medium-replay-v2: 1,
    halfcheetah-medium-expert-v2: 5, hopper-medium-expert-v2: 5, walker2d-medium-expert-v2: 1}}
sac:
  fixed_temperature: "${tuned:${data}, {hopper-medium-v2: 0.2, default: null}}"
