# Balance a pole in ManiSkill. Needs the maniskill extra. The best return is 1,000.
env:
  id: MS-CartpoleBalance-v1
  num_envs: 8  # each is a simulator of its own on a CPU; on a GPU, take 64 or more
ppo:
  total_steps: 1e5
