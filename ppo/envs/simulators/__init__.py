"""Batched simulators, each translated into a Gymnasium vector env. `table.py` lists them.

Env workers import these modules, so none imports torch or a simulator at its top.
"""
