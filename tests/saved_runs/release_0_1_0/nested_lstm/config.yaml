agent: null
python_path: []
env:
  id: project_0_1_0:Depot
  kwargs: {}
  wrappers: []
  num_envs: 2
  backend: sync
  workers: null
  markov_length: 2
  action_repeat: 1
  action_mask: info
  tasks:
    embeddings: null
    labels: null
    width: null
    variable_target: false
    single_embedding: false
    held_out: 0.0
  grayscale: false
  resize: null
  atari: false
  terminal_on_life_loss: false
  stuck:
    patience: 200
    action: report
  step_timeout: 300.0
  max_restarts: 0
  max_replay_steps: 50000
  quiet: false
  info_keys: []
  score_range: null
network:
  policy:
  - out_channels: 2
    kernel_size: 3
    stride: 1
    padding: 0
  - 6
  value: null
  shared: false
  activation: tanh
  memory: lstm
  memory_size: 4
  policy_keys: [order, panel, view.lamps]
  value_keys: null
  embedding_size: 4
  one_hot_limit: 1024
  image_symbols: 0
  vocabulary: [<pad>, <unk>, <mask>, ',', door, go, left, open, right, the, then,
    wait]
  tokens: words
  max_tokens: 8
ppo:
  total_steps: 192
  rollout_steps: 16
  minibatch_size: 16
  epochs: 2
  sequence_length: 4
  priority_exponent: 0.5
  priority_correction: 1.0
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate:
    decay_type: linear
    initial_value: 0.01
    min_value: null
    decay_steps: null
    decay_rate: null
    verbose: false
  value_learning_rate: null
  clip: 0.2
  value_clip: null
  distribution: beta
  std: null
  sde_steps: null
  entropy_coef: 0.0
  value_coef: 0.5
  max_grad_norm: 0.5
  target_kl: null
  max_rollbacks: 0
  rollback_factor: 0.5
  recompute_advantages: false
  normalize_advantages: true
  normalize_observations: true
  normalize_rewards: true
  reward_clip: null
eval:
  every: 64
  episodes: 2
  test_episodes: null
  max_episode_steps: 30000
  random_when_stuck: false
  video: false
  video_steps: 500
run:
  dir: null
  init_from: null
  seed: 0
  device: cpu
  engine: eager
  precision: float32
  threads: 1
  checkpoint_every: 50000
  verbose: false
options: {}
