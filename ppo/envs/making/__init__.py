"""Building one wrapped env from the config's `env` section."""
