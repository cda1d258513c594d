# Rock a car out of a valley, paying for its engine. 90 counts as solved.
env:
  id: MountainCarContinuous-v0
  num_envs: 8
ppo:
  total_steps: 1e5
  rollout_steps: 125
  minibatch_size: 250
  epochs: 10
  gamma: 0.999
  gae_lambda: 0.95
  learning_rate: {decay_type: linear, initial_value: 1e-3}
  # Fresh noise at every step cancels out and never reaches the flag, so the car learns to stand.
  sde_steps: 50
  std: {decay_type: trainable, initial_value: 1}
  recompute_advantages: true
eval:
  every: 25_000
  test_episodes: 100
