"""The study that chooses and scores the defaults: `python -m benchmarks.study`."""
