# Three agents with one policy and a shared critic (MAPPO) cover three landmarks without colliding.
# Needs the pettingzoo extra.
env:
  id: mpe2.simple_spread_v4:parallel_env
  kwargs: {continuous_actions: true}
  num_envs: 64
  agents:
    critic: shared
ppo:
  total_steps: 3e6
  rollout_steps: 50
  minibatch_size: 800
  epochs: 6
  gamma: 0.9
  gae_lambda: 0.8
  learning_rate: {decay_type: linear, initial_value: 2e-3}
  recompute_advantages: false
network:
  policy: [128, 128]
  activation: relu
eval:
  episodes: 64
  test_episodes: 500
