# Blackjack, whose observation is a Tuple. The house wins: perfect play scores about -0.04.
env:
  id: Blackjack-v1
  num_envs: 32
ppo:
  total_steps: 3e5
  rollout_steps: 64
  minibatch_size: 512
  epochs: 4
  gamma: 1.0
  gae_lambda: 0.95
  entropy_coef: {decay_type: linear, initial_value: 0.02}
  learning_rate: {decay_type: linear, initial_value: 1e-3}
  recompute_advantages: false
eval:
  every: 100_000
  episodes: 1000
  test_episodes: 100_000 # one hand's reward has a std of 0.95
