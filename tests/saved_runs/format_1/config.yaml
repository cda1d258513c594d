agent: null
python_path: []
env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  num_envs: 2
  backend: auto
  workers: null
  markov_length: 2
  action_repeat: 1
  grayscale: false
  resize: null
  atari: false
  terminal_on_life_loss: false
  stuck:
    patience: 200
    action: report
  quiet: false
  info_keys: []
  score_range: null
network:
  policy: [4]
  value: null
  shared: false
  activation: tanh
ppo:
  total_steps: 64
  rollout_steps: 16
  minibatch_size: 32
  epochs: 2
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate:
    decay_type: linear
    initial_value: 0.05
    min_value: null
    decay_steps: null
    decay_rate: null
    verbose: false
  value_learning_rate: null
  clip: 0.2
  value_clip: null
  std:
    decay_type: trainable
    initial_value: 0.5
    state_dependent: false
    verbose: false
  entropy_coef: 0.0
  value_coef: 0.5
  max_grad_norm: 0.5
  target_kl: null
  normalize_advantages: true
  normalize_observations: true
  normalize_rewards: true
  reward_clip: null
eval:
  every: 64
  episodes: 1
  test_episodes: null
  max_episode_steps: 30000
  random_when_stuck: false
run:
  dir: null
  seed: 0
  device: auto
  engine: auto
  precision: float32
  threads: null
  checkpoint_every: 50000
  verbose: false
options: {}
