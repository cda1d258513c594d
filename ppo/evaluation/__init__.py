"""Scoring a policy, and recording it as a video."""
