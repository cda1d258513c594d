"""Building envs, and stepping many of them behind one interface."""
