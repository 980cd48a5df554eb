# wandb sweep --project cppo scripts/wandb_sweep.yaml, then wandb agent with the id that it prints
program: cppo
method: grid
metric: {name: eval/score, goal: maximize}
parameters:
  data: {values: [halfcheetah-medium-v2, hopper-medium-v2, walker2d-medium-v2]}
  algo.xi: {values: [0.00001, 0.0001, 0.001]}
  seed: {values: [0, 1, 2]}
command: ["${env}", "${program}", train, wandb.project=cppo, "${args_no_hyphens}"]
