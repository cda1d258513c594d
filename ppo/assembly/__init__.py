"""From a config to the parts of an agent."""
