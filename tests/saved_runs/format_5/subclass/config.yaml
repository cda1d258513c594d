agent: project_format_5:Agent
python_path: []
env:
  id: project_format_5:Windy
  kwargs: {}
  wrappers: []
  num_envs: 2
  index_kwarg: null
  backend: sync
  workers: null
  markov_length: 1
  action_repeat: 1
  action_mask: auto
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
  stagger: true
  stuck:
    patience: 200
    action: report
  step_timeout: 300.0
  max_restarts: 0
  max_replay_steps: 50000
  quiet: false
  info_keys: []
  schedules:
    wind:
      decay_type: piecewise
      decay_steps: null
      points: [[0.0, 0.0], [1.0, 0.5]]
      verbose: false
  score_range: null
network:
  policy: [4]
  value: null
  shared: false
  activation: tanh
  memory: null
  memory_size: 64
  policy_keys: null
  value_keys: null
  encoders: {}
  embedding_size: 32
  one_hot_limit: 1024
  image_channels: auto
  image_symbols: 0
  vocabulary: null
  tokens: words
  max_tokens: null
  revision: 2
ppo:
  total_steps: 192
  rollout_steps: 16
  minibatch_size: 16
  epochs: 2
  sequence_length: null
  priority_exponent: 0.0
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
  distribution: gaussian
  std:
    decay_type: trainable
    initial_value: 0.5
    state_dependent: false
    verbose: false
  sde_steps: null
  entropy_coef: 0.0
  value_coef: 0.5
  max_grad_norm: 0.5
  target_kl: null
  max_rollbacks: 0
  rollback_factor: 0.5
  recompute_advantages: true
  normalize_advantages: true
  normalize_observations: true
  normalize_rewards: true
  reward_clip: null
  critics:
    cost:
      info_key: parts.cost
      weight: 0.0
      gamma: null
      gae_lambda: null
      normalize_rewards: null
      episodic: true
      bootstrap: true
    far:
      info_key: null
      weight: 0.0
      gamma: null
      gae_lambda: null
      normalize_rewards: null
      episodic: false
      bootstrap: true
eval:
  source: own
  every: 64
  episodes: 2
  test_episodes: null
  max_episode_steps: null
  target_return: null
  random_when_stuck: false
  video: false
  video_steps: 500
  env:
    id: null
    kwargs:
      wind: 0.25
    wrappers: null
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
  working_dir: null
options: {}
