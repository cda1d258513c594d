"""From the config's `env` section to one wrapped env."""
