"""A policy as one file that needs neither ppo nor, as ONNX, torch."""
