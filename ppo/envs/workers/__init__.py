"""The process backend, which steps envs in worker processes."""
