"""The network, and everything else between a raw observation and an env action."""
