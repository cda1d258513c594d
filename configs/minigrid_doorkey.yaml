# Fetch a key, open a door, reach the goal. Needs the minigrid extra. The best score is about 0.965.
env:
  id: MiniGrid-DoorKey-5x5-v0
ppo:
  total_steps: 1e5
  minibatch_size: 256
  epochs: 8
  gae_lambda: 0.95
  entropy_coef: {decay_type: linear, initial_value: 0.01}
  rollout_steps: 128
  learning_rate: {decay_type: linear, initial_value: 1e-3}
  recompute_advantages: false
eval:
  every: 20_000
  test_episodes: 100
