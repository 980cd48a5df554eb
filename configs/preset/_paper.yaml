# @package _global_
# The sizes and schedule that these papers share, from MBPO. Values follow OfflineRL-Kit's run scripts at
# commit bba51af. `tuned` selects the value of the dataset that `data` names, or else that of `default`.
steps: 3000000
model: {ensemble_size: 7, hidden_size: 200, num_layers: 4, shortcut: false, structured: false, mask_counters: false,
  action_margin: null, early_step_weight: 0}
rollout:
  batch_size: 50000
  length: 5
  interval: 1000
  retained_batches: 5
  persistent: false
  overlap: false
  mean_episode_length: null
  noise: widened
  reward_noise: true
  jitter: 0
  favour: 0
  spread: 0
  drift: 0
sac:
  gamma: 0.99
  n_step: 1
  hidden_size: 256
  num_layers: 2
  batch_size: 256
  real_ratio: 0.05
  q_reduction: min
  optimiser: adam
  critic_lr: 3.0e-4
  critic_lr_decay: 0
  actor_lr: 1.0e-4
  tau: 0.005
  averaging_power: null
  actor_update_interval: 1
  critic_warmup_steps: 0
  bc_pretrain_steps: 0
  entropy_from_data: false
eval: {every: 50000}
checkpoint_seconds: 600
