# Taxi, whose info["action_mask"] is found and used without any setting. Perfect play scores 7.9.
env:
  id: Taxi # the newest version that Gymnasium has
  num_envs: 16
ppo:
  total_steps: 3e5
  rollout_steps: 128
  minibatch_size: 256
  epochs: 10
  gae_lambda: 0.95
  learning_rate: {decay_type: linear, initial_value: 2e-3}
  entropy_coef: {decay_type: linear, initial_value: 0.05}
  recompute_advantages: false
eval:
  every: 50_000
  test_episodes: 1000
