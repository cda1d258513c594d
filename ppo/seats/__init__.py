"""Playing games. A seat is one agent in one env, and is a row of its policy's rollout."""
