"""Playing the envs, and turning the result into advantages and minibatches."""
