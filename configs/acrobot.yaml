# Swing a two-link arm above its bar in as few steps as possible. -100 counts as solved.
env:
  id: Acrobot-v1
  num_envs: 32
ppo:
  total_steps: 1e6
  rollout_steps: 125
  minibatch_size: 250
  epochs: 8
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate: {decay_type: linear, initial_value: 2e-3}
  entropy_coef: {decay_type: linear, initial_value: 0.05}
  recompute_advantages: true
eval:
  test_episodes: 100
