import pytest

from ppo import ConfigError, get_scheduler, is_trainable

# Worked out by hand for a run of 4 iterations, from k = 0 to 5.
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


@pytest.mark.parametrize(("schedule", "expected"), TABLE)
def test_values(schedule, expected):
    scheduler = get_scheduler(schedule, 4)
    assert [scheduler.value, *(scheduler.step() for _ in range(5))] == pytest.approx(expected)
    assert scheduler.value_at(2) == pytest.approx(expected[2])


def test_a_std_never_reaches_zero_but_may_be_told_to_go_low():
    assert get_scheduler({"initial_value": 1}, 4, name="std").value_at(99) == 0.01
    low = {"initial_value": 1, "min_value": 0.001}
    assert get_scheduler(low, 4, name="std").value_at(99) == 0.001


def test_trainable():
    schedule = {"decay_type": "TRAINABLE", "initial_value": 0.5}
    assert is_trainable(schedule)
    assert get_scheduler(schedule).is_trainable
    assert not is_trainable(0.5)
    assert not get_scheduler({"initial_value": 1}, 4).is_trainable


def test_adaptive_follows_the_kl_within_its_bounds():
    bounds = {"min_value": 3, "max_value": 9, "target_kl": 0.1}
    scheduler = get_scheduler({"decay_type": "adaptive", "initial_value": 6, **bounds})
    values = [scheduler.step(kl) for kl in (0.1, 0.01, 0.01, 0.3, 0.3, 0.3)]
    assert values == [6, 9, 9, 6, 4, 3]
    with pytest.raises(ValueError, match="needs the update's KL"):
        scheduler.step()


def test_verbose_prints_each_change(capsys):
    scheduler = get_scheduler({"initial_value": 1, "verbose": True}, 2, name="clip")
    for _ in range(4):
        scheduler.step()
    lines = ["clip: 1 -> 0.5 after iteration 1", "clip: 0.5 -> 0 after iteration 2"]
    assert capsys.readouterr().out.splitlines() == lines


def test_bad_schedules():
    with pytest.raises(ConfigError, match="needs decay_steps"):
        get_scheduler({"initial_value": 1})
    with pytest.raises(ConfigError, match="Did you mean linear"):
        get_scheduler({"initial_value": 1, "decay_type": "linaer"}, 4)
