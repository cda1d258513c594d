"""One call of `train`: its folder, signals, validation, checkpoints and resuming."""
