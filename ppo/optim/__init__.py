"""Schedules, the Adam factory and learning-rate schedulers."""
