"""The backends that step their envs in the trainer's own process."""
