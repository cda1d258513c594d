# Balance a pole on a cart. 475 counts as solved, and 500 is the most.
env:
  id: CartPole-v1
  num_envs: 10
network:
  policy: [64, 64]
  value: [64, 64]
  activation: tanh
ppo:
  total_steps: 1e5
  rollout_steps: 100
  minibatch_size: 250
  epochs: 10
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: {decay_type: linear, initial_value: 1e-3}
  clip: {decay_type: linear, initial_value: 0.2, min_value: 0.02}
  entropy_coef: 0.0
  # The observations are well scaled, and statistics that keep moving can unsettle the policy.
  normalize_observations: false
  recompute_advantages: false
eval:
  every: 10_000
  episodes: 10
  test_episodes: 100
