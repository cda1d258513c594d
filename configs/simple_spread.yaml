# Three agents with one policy cover three landmarks without colliding. Each sees nearly the whole
# state, so the critic needs no more. Needs the pettingzoo extra.
env:
  id: mpe2.simple_spread_v4:parallel_env
  kwargs: {continuous_actions: true}
  num_envs: 64
network:
  policy: [128, 128]
  activation: relu
ppo:
  total_steps: 3e6
  rollout_steps: 50
  minibatch_size: 1200
  epochs: 5
  gamma: 0.9
  gae_lambda: 0.6
  learning_rate: {decay_type: linear, initial_value: 3e-3}
  weight_decay: 0.03
  std: {decay_type: trainable, initial_value: 1.0}
  recompute_advantages: false
eval:
  episodes: 64
  test_episodes: 500
