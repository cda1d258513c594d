# Needs the mujoco extra.
agent: lagrangian:LagrangianPPO
env:
  id: HalfCheetah-v5
  wrappers: [speed_limit:SpeedLimit]
  quiet: true  # MuJoCo prints a notice for each env
ppo:
  total_steps: 1e6
  defaults: 1  # which the multiplier's rate was chosen with
  critics:
    cost: {info_key: cost}
eval: {test_episodes: 100}
