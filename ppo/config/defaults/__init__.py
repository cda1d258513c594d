"""The defaults that depend on the spaces, the budget or other keys. See docs/defaults.md."""
