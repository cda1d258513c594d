# Pong from pixels, with the settings of the PPO paper. It needs the atari extra, and a GPU to
# finish in hours. Logged returns are the game's own scores, from -21 to 21.
env:
  id: ALE/Pong-v5
  kwargs: {repeat_action_probability: 0}  # no sticky actions, as in the published results
  atari: true
  markov_length: 4
  num_envs: 8
ppo:
  total_steps: 1e7
  rollout_steps: 128
  minibatch_size: 256
  epochs: 4
  learning_rate: {decay_type: linear, initial_value: 2.5e-4}
  clip: 0.1
  entropy_coef: 0.01
  reward_clip: 1
  normalize_rewards: false
eval:
  every: 500_000
  episodes: 8
run:
  checkpoint_every: 250_000
