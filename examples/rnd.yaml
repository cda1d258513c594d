agent: rnd:RND
env: {id: maze:Maze}
ppo:
  total_steps: 200_000
  critics:
    novelty:
      weight: {points: [[0, 0.01], [0.6, 0.01], [0.8, 0]]}  # in the end, only the goal counts
      gamma: 0.95
      episodic: false
