agent: curriculum:CurriculumPPO
env:
  id: maze:Maze
  kwargs: {distance: 2}
ppo:
  total_steps: 200_000
  entropy_coef: 0.1  # or the policy is too sure of itself in cells that it has never seen
eval:
  env: {kwargs: {distance: 58}}  # always the whole maze
  target_return: 1
