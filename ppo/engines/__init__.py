"""How and where the minibatch step runs. Nothing here knows about PPO."""
