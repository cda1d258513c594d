# Hop on one leg without falling. Needs the mujoco extra.
env:
  id: Hopper-v5
  num_envs: 8
ppo:
  total_steps: 1e6
  rollout_steps: 250
  minibatch_size: 125
  epochs: 10
  gamma: 0.995 # with a shorter horizon, it dives forward and falls
  gae_lambda: 0.97
  learning_rate: {decay_type: linear, initial_value: 5e-4}
  std: {decay_type: trainable, initial_value: 0.8}
  recompute_advantages: true
eval:
  every: 250_000
  test_episodes: 100
