# Pendulum with an action std that follows a schedule instead of being learned.
extends: pendulum.yaml
ppo:
  std: {decay_type: linear, initial_value: 0.6, min_value: 0.1}
