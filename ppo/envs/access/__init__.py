"""Reading and changing the training envs from a hook, and making those changes last."""
