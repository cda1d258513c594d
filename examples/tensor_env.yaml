env:
  id: tensor_env:Reach
  kwargs: {num_envs: 256}
ppo:
  total_steps: 2e5
  rollout_steps: 16
  minibatch_size: 1024
  epochs: 4
  gamma: 0.95
  learning_rate: {decay_type: linear, initial_value: 3e-3}
  recompute_advantages: false
eval:
  every: 50_000
  episodes: 256
