# mjlab's cart-pole, small enough for a CPU. It needs the mjlab extra. The best return is 50.
env:
  id: Mjlab-Cartpole-Balance
  num_envs: 64
ppo:
  total_steps: 3e5
eval:
  every: 1e5
