# @package _global_
defaults:
  - _paper
  - override /algo: combo
  - _self_

steps: 1000000
algo:
  weight: ${tuned:${data},[0.5,5.0,5.0,0.5,0.5,0.5,5.0,5.0,5.0]}
  samples: 10
rollout:
  length: ${tuned:${data},[5,5,1,5,5,1,5,5,1]}
sac: {num_layers: 3, real_ratio: 0.5}
