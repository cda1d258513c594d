agent: project_games:Agent
python_path: []
env:
  id: project_games:Crew
  kwargs: {}
  wrappers: []
  num_envs: 2
  index_kwarg: null
  backend: sync
  workers: null
  markov_length: 2
  markov_padding: first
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
  schedules: {}
  score_range: null
  agents:
    groups: null
    identity: true
    critic: shared
    settings:
      lookout:
        ppo:
          gae_lambda: 0.9
          std: null
          entropy_coef:
            decay_type: linear
            initial_value: 0.02
            min_value: null
            decay_steps: null
            decay_rate: null
            verbose: false
    teams: null
    self_play: null
network:
  policy: [4]
  value: [4]
  shared: false
  activation: tanh
  value_activation: null
  value_layer_norm: false
  memory: null
  memory_size: 64
  policy_keys: [observation]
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
  defaults: 2
  rollout_steps: 16
  minibatch_size: 16
  epochs: 2
  sequence_length: null
  priority_exponent: 0.0
  priority_correction: 1.0
  gamma: 0.99
  gae_lambda: 0.95
  extend_horizon: false
  learning_rate:
    decay_type: linear
    initial_value: 0.01
    min_value: null
    decay_steps: null
    decay_rate: null
    verbose: false
  value_learning_rate: null
  kl_budget: null
  weight_decay: 0.0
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
  normalized_keys: null
  observation_clip: 10.0
  observation_epsilon: null
  normalize_each_frame: false
  normalize_rewards: true
  reward_clip: null
  critics: {}
pretrain:
  data: null
  epochs: null
  minibatch_size: 128
  learning_rate: 0.003
  held_out: 0.1
handover:
  freeze_normalizer: null
  critic_warmup: null
  min_std: null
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
  opponent: auto
  env:
    id: null
    kwargs: {}
    wrappers: null
run:
  dir: null
  init_from: null
  converted_from: null
  seed: 0
  device: cpu
  engine: eager
  precision: float32
  threads: 1
  checkpoint_every: 50000
  loggers: []
  logger_timeout: 30.0
  verbose: false
  working_dir: null
options: {}
