# @package _global_
# Loaded with hydra/sweeper=optuna, whose own default direction is minimize.
hydra:
  sweeper:
    direction: ${direction:${objective}}
