"""Demonstrations, and cloning a policy from them before PPO begins."""
