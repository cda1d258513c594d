"""The ways of running a step that uses only tensors. Nothing here knows about PPO."""
