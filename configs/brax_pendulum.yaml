# Balance a pole in Brax. Needs the brax extra. The best return is 1,000.
env:
  id: brax/inverted_pendulum
  num_envs: 64
ppo:
  total_steps: 1e5
