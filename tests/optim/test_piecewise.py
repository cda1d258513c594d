import pytest
import torch

from ppo import PPO, ConfigError, get_scheduler, load_config
from ppo.config.loading import config_text
from tests.crashes import resumes_exactly
from tests.harness import column, trained

WARM_UP = "ppo.learning_rate.points=[[0, 0], [0.5, 0.01], [1, 0]]"


def test_the_value_follows_lines_holds_at_the_ends_and_can_jump():
    points = [[0.2, 1], [0.4, -3], [0.6, -3], [0.6, 7], [0.8, 8]]
    scheduler = get_scheduler({"points": points}, iterations=10)
    values = [scheduler.value] + [scheduler.step() for _ in range(11)]
    assert values == pytest.approx([1, 1, 1, -1, -3, -3, 7, 7.5, 8, 8, 8, 8])
    assert get_scheduler({"points": points, "decay_steps": 100}).value_at(30) == pytest.approx(-1)


def test_a_rate_warms_up_and_a_groups_own_rate_is_relative_to_the_peak():
    class Slower(PPO):
        def build_optimizer(self, groups):
            groups[1]["lr"] /= 10
            return torch.optim.Adam(groups)

    run = trained(WARM_UP, cls=Slower).run_dir
    assert column(run, "schedule_learning_rate") == pytest.approx([0, 0.005, 0.01, 0.005])
    assert column(run, "schedule_value_learning_rate") == pytest.approx([0, 5e-4, 1e-3, 5e-4])
    assert [kl > 1e-9 for kl in column(run, "update_approx_kl")] == [False, True, True, True]


def test_it_resumes_exactly():
    resumes_exactly(WARM_UP, "ppo.clip.points=[[0, 0.3], [1, 0.1]]")


def test_points_replace_another_schedule_and_the_reverse(tmp_path):
    config = load_config("cartpole", [WARM_UP, "ppo.learning_rate.points=[[0, 0.5]]"])
    (tmp_path / "saved.yaml").write_text(config_text(config))
    rate = load_config("saved.yaml").ppo.learning_rate
    assert (rate.decay_type, rate.points) == ("piecewise", [(0, 0.5)])
    linear = load_config(config, "ppo.learning_rate={decay_type: linear, initial_value: 1}")
    assert linear.ppo.learning_rate.points is None


def test_the_users_names_keep_their_case_and_their_dots():
    written = {"Env": {"Schedules": {"sim.Wind": {"Points": [[0, 1]], "integer": True}}}}
    config = load_config(written, ["ENV.schedules.Level=2", "ppo.critics.Cost.Weight=-1"])
    assert list(config.env.schedules) == ["sim.Wind", "Level"]
    dotted = [
        "env.schedules.sim.Wind.Points=[[0, 3]]",
        "network.encoders.Arm.camera.kwargs.Width=1",
    ]
    changed = load_config(config, ["network.encoders.Arm.camera=a:B", *dotted])
    wind, camera = changed.env.schedules["sim.Wind"], changed.network.encoders["Arm.camera"]
    assert (wind.points, wind.integer, camera.id, camera.kwargs) == (
        [(0, 3)],
        True,
        "a:B",
        {"Width": 1},
    )
    assert list(load_config(config, "env.schedules.sim.Wind=null").env.schedules) == ["Level"]
    assert config.ppo.critics["Cost"].weight == -1


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("{points: [[0, 1], [5000, 2]]}", "points: expected pairs of a share of the run"),
        ("{points: [1, 2]}", "points: expected pairs"),
        ("{decay_type: piecewise}", "points: expected pairs"),
        ("{points: [[0.5, 1], [0.2, 2]]}", "must not fall"),
        ("{points: [[0, 1], [1, 0]]}", "ppo.clip: must be greater than 0"),
        ("{points: [[0, 1]], initial_value: 2}", "initial_value: is the first point's value"),
        ("{points: [[0, 1]], min_value: 1}", "min_value: has no meaning"),
        ("{decay_type: cosine, initial_value: 1, points: [[0, 1]]}", "points: has no meaning"),
        ("{initial_value: 2, integer: true}", "integer: is only for env.schedules"),
    ],
)
def test_mistakes_are_named(written, message):
    with pytest.raises(ConfigError, match=message):
        load_config(None, f"ppo.clip={written}")
