# Run as fast as possible. Needs the mujoco extra.
env:
  id: HalfCheetah-v5
  num_envs: 8
network:
  policy: [128, 128]
  activation: relu
ppo:
  total_steps: 1e6
  rollout_steps: 250
  minibatch_size: 125
  epochs: 10
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: {decay_type: linear, initial_value: 3e-4}
  std: {decay_type: trainable, initial_value: 0.4} # with much more, it settles on a poor gait
  recompute_advantages: true
eval:
  every: 250_000
  test_episodes: 100
