# Connect Four, by self-play against a pool of snapshots. Needs the pettingzoo extra.
env:
  id: pettingzoo.classic.connect_four_v3:env
  num_envs: 64
  agents:
    self_play: {snapshots: 10, every: 200_000}
network:
  policy: [128, 128]
  activation: relu
ppo:
  total_steps: 2e6
  rollout_steps: 64
  minibatch_size: 512
  epochs: 4
  learning_rate: {decay_type: linear, initial_value: 2e-3}
  entropy_coef: 0.05
  recompute_advantages: false
  normalize_observations: false
eval:
  test_episodes: 1000
