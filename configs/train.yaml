defaults:
  - schema
  - algo: cppo
  - optional _sweeper: ${hydra/sweeper}
  - _self_
  - preset: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null  # run.json records the settings
  run:
    dir: .
  sweep:
    subdir: .  # a job names its own directory from its settings
  job:
    name: cppo
