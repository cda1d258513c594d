"""The config: schema, YAML and overrides. Nothing here imports torch."""
