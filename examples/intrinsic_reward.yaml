agent: intrinsic_reward:CuriousPPO
env: {id: Acrobot-v1}
ppo: {total_steps: 50_000}
options:
  bonus: {decay_type: linear, initial_value: 1.0}
