# Go to the one of four doors that the mission names. Needs the minigrid extra.
# For the same agent without the text, add network.policy_keys=[image,direction].
env:
  id: MiniGrid-GoToDoor-5x5-v0
  num_envs: 16
network:
  policy: [128, 64]
  activation: relu
  shared: true
ppo:
  total_steps: 2e5
  minibatch_size: 256
  epochs: 8
  gamma: 0.95
  gae_lambda: 0.8
  entropy_coef: {decay_type: linear, initial_value: 0.02}
  rollout_steps: 128
  learning_rate: {decay_type: linear, initial_value: 2e-3}
  recompute_advantages: false
eval:
  every: 50_000
  episodes: 32
  test_episodes: 500
