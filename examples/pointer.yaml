agent: pointer:PointerPPO
env:
  id: pointer_env:Nearest
  kwargs: {count: 4}
network:
  shared: true
  encoders:
    targets: {id: ppo:SetEncoder, kwargs: {width: 32, heads: 2}}
ppo:
  total_steps: 100_000
  gamma: 0    # a choice has no bearing on later rounds
