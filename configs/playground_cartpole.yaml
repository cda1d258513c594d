# Balance a pole in MuJoCo Playground. Needs the playground extra. The best return is 1,000.
env:
  id: playground/CartpoleBalance
  num_envs: 64
ppo:
  total_steps: 2e5
