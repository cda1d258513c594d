# CartPole without its velocities, which the last few positions give away.
extends: cartpole.yaml
env:
  wrappers:
    - {id: "ppo:KeepFeatures", kwargs: {indices: [0, 2]}}
  markov_length: 4
ppo:
  normalize_observations: true
