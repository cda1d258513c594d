# Balance a pole in Isaac Lab 3, on the physics that needs no Isaac Sim. Needs the isaaclab extra.
# The best return is about 5.
env:
  id: Isaac-Cartpole  # or Isaac-Cartpole-Direct
  num_envs: 64
  kwargs:
    overrides: [physics=newton_mjwarp]
    compute_final_obs: true
ppo:
  total_steps: 1e5
