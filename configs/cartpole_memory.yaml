# CartPole without its velocities, which a recurrent network learns to work out.
extends: cartpole_stacked.yaml
env:
  markov_length: 1
network:
  policy: [64]
  value: [64]
  memory: gru
ppo:
  sequence_length: 10
