# Land between the flags. Needs the box2d extra. 200 counts as solved.
env:
  id: LunarLander-v3
  num_envs: 32
ppo:
  total_steps: 1e6
  rollout_steps: 125
  minibatch_size: 250
  epochs: 8
  gamma: 0.999
  gae_lambda: 0.97
  learning_rate: {decay_type: linear, initial_value: 1.5e-3}
  entropy_coef: {decay_type: linear, initial_value: 0.01}
  recompute_advantages: true
eval:
  test_episodes: 100
