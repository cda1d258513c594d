"""Experiment trackers: sinks that `run.loggers` names, and that may be slow or down."""
