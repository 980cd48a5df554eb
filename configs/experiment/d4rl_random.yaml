# @package _global_
# The three random-policy rows that some papers add to the table.
defaults:
  - d4rl
  - _self_

hydra:
  sweeper:
    params:
      data: halfcheetah-random-v2,hopper-random-v2,walker2d-random-v2
