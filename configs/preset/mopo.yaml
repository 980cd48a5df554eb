# @package _global_
defaults:
  - _paper
  - override /algo: mopo
  - _self_

algo:
  weight: ${tuned:${data},[0.5,5.0,0.5,0.5,2.5,2.5,2.5,5.0,2.5]}
rollout:
  length: ${tuned:${data},[5,5,5,5,5,1,5,5,1]}
