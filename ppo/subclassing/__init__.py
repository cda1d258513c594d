"""Finding, checking and saving what a subclass of PPO adds."""
