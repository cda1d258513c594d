"""The places that a run's metrics are written to."""
