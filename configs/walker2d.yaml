# Walk on two legs. Needs the mujoco extra. These are the defaults for this budget, written out.
env:
  id: Walker2d-v5
  num_envs: 8
ppo:
  total_steps: 1e6
  rollout_steps: 256
  minibatch_size: 128
  epochs: 10
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: {decay_type: linear, initial_value: 5e-4}
  std: {decay_type: trainable, initial_value: 0.5}
  recompute_advantages: true
eval:
  test_episodes: 100
