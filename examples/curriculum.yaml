agent: curriculum:CurriculumPPO
env:
  id: maze:Maze
  kwargs: {distance: 2}
ppo: {total_steps: 200_000}
eval:
  env: {kwargs: {distance: 58}}  # always the whole maze
  target_return: 1
