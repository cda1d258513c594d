# Breakout from pixels. Logged returns are the scores of whole games, with all five lives.
extends: pong.yaml
env:
  id: ALE/Breakout-v5
  terminal_on_life_loss: true
eval:
  random_when_stuck: true  # the game waits for FIRE, which a greedy policy may never press
