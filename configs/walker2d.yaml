# Walk on two legs, with the defaults. Needs the mujoco extra.
env:
  id: Walker2d-v5
ppo:
  total_steps: 1e6
eval:
  test_episodes: 100
