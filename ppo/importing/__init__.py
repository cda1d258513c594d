"""Turning a Stable-Baselines3 model into a run, without that library."""
