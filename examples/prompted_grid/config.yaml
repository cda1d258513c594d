# An agent that is told its goal in a sentence, and is tested on sentences that it never trained on.
env:
  id: prompted_grid:PromptedGrid
  num_envs: 32
  tasks:
    embeddings: embeddings.npy
    labels: labels.csv
    held_out: 0.2
network:
  policy: [128, 64]
  activation: relu
ppo:
  total_steps: 6e5
  rollout_steps: 64
  minibatch_size: 256
  epochs: 4
  gamma: 0.95
  gae_lambda: 0.95
  entropy_coef: {decay_type: linear, initial_value: 0.05}
  normalize_observations: false
  learning_rate: {decay_type: linear, initial_value: 1e-3}
  recompute_advantages: false
eval:
  every: 100_000
  episodes: 96
  test_episodes: 2000
