# A speaker that sees the goal tells a listener, which cannot, where to go. Their spaces differ, so
# each gets a policy. Needs the pettingzoo extra.
env:
  id: mpe2.simple_speaker_listener_v4:parallel_env
  num_envs: 32
  agents:
    critic: shared
ppo:
  total_steps: 2e5
  rollout_steps: 50
  minibatch_size: 400
  gamma: 0.9
  learning_rate: {decay_type: linear, initial_value: 3e-3}
eval:
  episodes: 32
  every: 50_000
  test_episodes: 500
