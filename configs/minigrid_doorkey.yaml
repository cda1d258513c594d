# Fetch a key, open a door, reach the goal. Needs the minigrid extra. The best score is about 0.965.
env:
  id: MiniGrid-DoorKey-5x5-v0
ppo:
  total_steps: 1e5
  minibatch_size: 256
  epochs: 8
  entropy_coef: {decay_type: linear, initial_value: 0.01}
eval:
  every: 20_000
  test_episodes: 100
