# Run on four legs, with the defaults. Needs the mujoco extra.
env:
  id: Ant-v5
ppo:
  total_steps: 1e6
eval:
  test_episodes: 100
