"""PettingZoo envs, each wrapped so that a backend can step it as one Gymnasium env."""
