agent: auxiliary_loss:AuxiliaryPPO
env: {id: CartPole-v1}
ppo: {total_steps: 50_000}
options:
  prediction_coef: {decay_type: cosine, initial_value: 0.1}
