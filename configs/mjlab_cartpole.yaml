# Balance a pole in mjlab. Needs the mjlab extra. The best return is 50.
env:
  id: Mjlab-Cartpole-Balance
  num_envs: 64
ppo:
  total_steps: 2e5
