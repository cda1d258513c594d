"""Gradient steps, Adam, and the schedules of learning rates and other values."""
