"""Schedules, and the values that they give."""

TABLE = [
    (0.5, [0.5] * 6),
    ({"decay_type": "constant", "initial_value": 2}, [2] * 6),
    ({"initial_value": 1}, [1, 0.75, 0.5, 0.25, 0, 0]),
    ({"initial_value": 1, "min_value": 0.2}, [1, 0.8, 0.6, 0.4, 0.2, 0.2]),
    ({"initial_value": 1, "decay_steps": 2}, [1, 0.5, 0, 0, 0, 0]),
    ({"initial_value": 1, "decay_rate": 0.3, "min_value": 0.2}, [1, 0.7, 0.4, 0.2, 0.2, 0.2]),
    ({"decay_type": "Exponential", "initial_value": 1}, [1, 0.9, 0.81, 0.729, 0.6561, 0.59049]),
    (
        {"decay_type": "exponential", "initial_value": 8, "decay_factor": 0.5},
        [8, 4, 2, 1, 0.5, 0.25],
    ),
    ({"decay_type": "exponential", "initial_value": 8, "decay_rate": 0.5}, [8, 4, 2, 1, 0.5, 0.25]),
    (
        {"decay_type": "exponential", "initial_value": 8, "min_value": 1, "decay_steps": 3},
        [8, 4, 2, 1, 1, 1],
    ),
    (
        {"decay_type": "exponential", "initial_value": 1, "min_value": 0.8},
        [1, 0.9, 0.81, 0.8, 0.8, 0.8],
    ),
    (
        {"decay_type": "cosine", "initial_value": 5, "min_value": 1, "decay_steps": 3},
        [5, 4, 2, 1, 1, 1],
    ),
]
