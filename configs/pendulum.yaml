# Swing a pendulum up and hold it there, with a learned action std. -200 is a good score.
env:
  id: Pendulum-v1
  num_envs: 8
network:
  activation: relu
ppo:
  total_steps: 1e5
  rollout_steps: 125
  minibatch_size: 125
  epochs: 10
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: {decay_type: linear, initial_value: 2e-3}
  std: {decay_type: trainable, initial_value: 1}
  recompute_advantages: true
eval:
  every: 10_000
  episodes: 10
  test_episodes: 100
