agent: kl_penalty:KLPenaltyPPO
env: {id: CartPole-v1}
ppo: {total_steps: 50_000}
options: {target_kl: 0.01}
