"""The CUDA paths. Tests with the `cuda` fixture use a real GPU where there is one."""
