# A quadruped that follows velocity commands, with the settings that rsl_rl's users know. Needs the
# mjlab extra, and a GPU. For another robot or for Isaac Lab, change env.id.
env:
  id: Mjlab-Velocity-Flat-Unitree-Go1
  num_envs: 4096
network:
  policy: [512, 256, 128]
  activation: elu
  # The policy reads the task's `actor` observations; the critic also its privileged `critic` ones.
ppo:
  total_steps: 1.5e8  # about 1,500 iterations
  rollout_steps: 24
  minibatch_size: 24576  # a quarter of a rollout
  epochs: 5
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: {decay_type: adaptive, initial_value: 1e-3, target_kl: 0.01, min_value: 1e-5, max_value: 1e-2}
  std: {decay_type: trainable, initial_value: 1.0}
  entropy_coef: 0.01
  value_coef: 1.0
  value_clip: 0.2
  max_grad_norm: 1.0
  normalize_rewards: false
  recompute_advantages: false
run:
  precision: tf32
  checkpoint_every: 5e6
