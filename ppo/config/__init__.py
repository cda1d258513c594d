"""The config: its keys, YAML files and overrides. Nothing here imports torch."""
