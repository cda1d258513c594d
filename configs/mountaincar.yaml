# Rock a weak car out of a valley. Every step costs 1, and -110 counts as solved.
env:
  id: MountainCar-v0
  num_envs: 32
ppo:
  total_steps: 1e6
  rollout_steps: 50
  minibatch_size: 200
  epochs: 6
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate: {decay_type: linear, initial_value: 5e-3}
  entropy_coef: 0.01
  recompute_advantages: true
eval:
  test_episodes: 100
