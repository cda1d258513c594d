"""What surrounds the gradient steps of an update: guards, statistics and retries."""
