"""A small compiler from a recorded step to one native function. `compiler.py` lists its passes."""
