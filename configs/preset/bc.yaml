# @package _global_
defaults:
  - _paper
  - override /algo: bc
  - _self_

steps: 200000
rollout: {batch_size: 1}
sac: {actor_lr: 3.0e-4}
eval: {episodes: 20}
