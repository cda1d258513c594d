"""Finding out what went wrong: the NaN report, stuck detection, Markov-state images."""
