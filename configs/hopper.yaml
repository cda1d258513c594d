# Hop on one leg without falling, with the defaults. Needs the mujoco extra.
env:
  id: Hopper-v5
ppo:
  total_steps: 1e6
eval:
  test_episodes: 100
