import pytest

from ppo import ConfigError, get_scheduler, is_trainable
from tests.optim.schedule_table import TABLE

# Worked out by hand for a run of 4 iterations, from k = 0 to 5.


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
