import enum
import json
import threading
import warnings
from contextlib import closing, nullcontext
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ppo import PPO, ConfigError, PPOError, PPOWarning
from ppo.__main__ import main
from ppo.envs.access import changes
from tests.costly_envs import TAUGHT, Levels
from tests.crashes import crashed, resumes_exactly
from tests.envs.simulators.stand_ins import Batched
from tests.harness import checkpoint, column, make_agent, needs, read_json, trained

pytestmark = pytest.mark.usefixtures("warm_processes")

LEVELS = "env.id=tests.costly_envs:Levels"
WRAPPED = f"{LEVELS} env.wrappers=[RecordEpisodeStatistics] env.action_repeat=2"
SHORT_RIDES = "env.kwargs.max_episode_steps=40"
WORKERS = "env.backend=process env.workers=2"


@pytest.mark.parametrize("backend", ["env.backend=sync env.quiet=true", WORKERS])
def test_attributes_and_methods_are_reached_through_wrappers(backend):
    with closing(make_agent(WRAPPED, backend, "env.num_envs=3")) as agent:
        envs = agent.training_envs
        envs.set_attr("level", 3)
        envs.set_attr("wind.speed", 0.25, indices=np.array([0, 2]))
        envs.set_attr("settings", {"bonus": 10})
        envs.set_attr("settings.bonus", 20, indices=1)  # each env has a dict of its own
        assert envs.call("harder", 2, indices=[2, 1]) == [5, 5]
        assert envs.call("harder", by=0) == envs.get_attr("level") == [3, 5, 5]
        assert envs.get_attr("times", indices=2) == [2]  # a wrapper's
        rollout = agent.collect()
        paid = rollout.rewards[0] / 2 - rollout.actions[0] / 8
        assert paid.tolist() == [13.25, 25, 15.25]
        assert rollout.observations[0, :, 0].tolist() == [3, 5, 5]  # the first reset saw them

        with pytest.raises(PPOError, match=r"env 0: Levels has no 'levle'. Did you mean level\?"):
            envs.set_attr("levle", 1)
        with pytest.raises(PPOError, match=r"call\('harder'\) failed in env 0: TypeError"):
            envs.call("harder", "much")
        if backend == WORKERS:
            with pytest.raises(PPOError, match="cannot leave its worker"):
                envs.call("lock")
        assert envs.get_attr("level") == [3, 5, 5]  # no error has cost an env
    with pytest.raises(PPOError, match="after the training envs were closed"):
        envs.get_attr("level")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda envs: envs.set_attr("level", threading.Lock()), "cannot be copied"),
        (lambda envs: envs.get_attr("level", indices=[2]), "from 0 to 1, not 2"),
        (lambda envs: envs.get_attr("level", indices=[True, False]), "not True"),
        (lambda envs: envs.call("level"), "level is no method, but of type int"),
        (lambda envs: envs.call("reset"), "would break the episodes under way"),
        (lambda envs: envs.set_attr("settings.bonsu", 1), "Did you mean bonus"),
        (lambda envs: envs.set_attr(3, "level"), "takes a name as text"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises(PPOError, match=message):
        use(make_agent(LEVELS).training_envs)


def test_a_write_goes_to_the_owner_and_never_to_what_only_forwards():
    class Forwarding(gym.Wrapper):
        def __getattr__(self, name):
            return getattr(self.env, name)

    class Front(Levels):
        def __getattr__(self, name):
            return getattr(vars(self)["wind"], name)

    agent = make_agent(env=lambda: Forwarding(Front()))
    agent.training_envs.set_attr("level", 4)
    assert agent.collect().rewards.min() == 4
    assert agent.training_envs.get_attr("speed") == [0, 0]
    with pytest.raises(PPOError, match="Front only forwards speed"):
        agent.training_envs.set_attr("speed", 1)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_gymnasiums_vector_envs(kind):
    options = {"context": "spawn"} if kind is AsyncVectorEnv else {}
    with closing(kind([Levels] * 2, **options)) as vector:
        envs = make_agent(env=vector).training_envs
        envs.set_attr("level", 2)
        with pytest.raises(PPOError, match="levle"):
            envs.set_attr("levle", 2)
        assert (
            envs.call("harder") == envs.get_attr("level") == [*vector.get_attr("level")] == [3, 3]
        )


def test_a_whole_batch_is_one_object():
    simulator = Batched()
    simulator.friction = 1
    make_agent("env.num_envs=4", env=simulator).training_envs.set_attr("friction", 2)
    assert simulator.friction == 2
    agent = make_agent()
    assert agent.collector.envs.name == "native"
    agent.training_envs.set_attr("gravity", 3.7)
    assert (
        agent.training_envs.get_attr("gravity")
        == [agent.collector.envs.envs.gravity] * 2
        == [3.7] * 2
    )
    with pytest.raises(PPOError, match=r"cannot choose among .* env.backend=sync"):
        agent.training_envs.set_attr("gravity", 1, indices=0)


@needs("envpool")
def test_envpool_has_no_attributes():
    with pytest.raises(ConfigError, match=r"env.schedules.gravity: .*Set env.backend=sync"):
        make_agent("env.backend=envpool env.schedules.gravity=3")


@pytest.mark.parametrize(
    "overrides",
    [
        TAUGHT,
        f"{TAUGHT} {WORKERS}",
        f"{TAUGHT} env.id=tests.costly_envs:SavedLevels env.kwargs.length=24",
        f"{TAUGHT} eval.source=training env.kwargs.length=16",
        f"{LEVELS} env.schedules.level.points=[[0, 1], [1, 9]]",
        "env.schedules.gravity={initial_value: 20}",
    ],
)
def test_a_resume_repeats_each_change_at_its_step(overrides):
    resumes_exactly(overrides)


@pytest.mark.parametrize("again", [False, True])
def test_a_scripts_changes_come_before_those_of_on_train_start_in_a_resume_too(again):
    def set_up(agent):
        agent.training_envs.set_attr("level", 10)
        agent.training_envs.call("harder", 100)

    agent = make_agent(TAUGHT)
    set_up(agent)
    agent.train(steps=32)
    agent.close()
    resumed = PPO.resume(agent.run_dir)
    if again:
        set_up(resumed)
    with pytest.warns(PPOWarning, match="repeats how the run began") if again else nullcontext():
        resumed.train(steps=32)
    assert resumed.training_envs.get_attr("level") == [114, 114]
    resumed.close()


def test_a_resumed_agent_does_not_show_its_envs_before_they_are_restored():
    agent = make_agent(LEVELS)
    agent.train(steps=128)
    agent.training_envs.set_attr("level", 7)  # after the run's end
    agent.close()
    with closing(PPO.resume(agent.run_dir, "ppo.total_steps=256")) as resumed:
        with pytest.raises(PPOError, match=r"Call train\(steps=0\) first"):
            resumed.training_envs.get_attr("level")
        resumed.train(steps=0)
        assert resumed.training_envs.get_attr("level") == [7, 7]


@pytest.mark.filterwarnings("ignore:The resume is inexact")
@pytest.mark.parametrize(
    ("keys", "override", "level"),
    [("env.schedules.level=4", "env.schedules.level=null", 0), ("", "env.kwargs.level=50", 50)],
)
def test_an_override_goes_over_a_saved_value(keys, override, level):
    agent = make_agent(LEVELS, keys)
    agent.training_envs.set_attr("level", 4)
    agent.train(steps=32)
    agent.close()
    with closing(PPO.resume(agent.run_dir, override)) as resumed:
        resumed.train(steps=32)
        assert resumed.training_envs.get_attr("level") == [level] * 2


def test_changes_outlast_a_resume_that_loses_the_episodes():
    crashed(TAUGHT)
    agent = PPO.resume("run", "env.num_envs=4")
    with pytest.warns(PPOWarning, match="env.num_envs has changed"):
        agent.train(steps=0)
    assert agent.training_envs.get_attr("level") == [4] * 4  # 2 at the start, and two iterations
    assert agent.training_envs.get_attr("wind.speed") == [0.5] * 4
    agent.close()


@pytest.mark.parametrize(("backend", "fault"), [("env.backend=sync", "raise"), (WORKERS, "die")])
def test_a_restarted_env_gets_the_changes(backend, fault):
    agent = make_agent(
        LEVELS, backend, f"env.max_restarts=1 env.kwargs.fault={fault} env.workers=1"
    )
    envs = agent.training_envs
    envs.set_attr("level", 5)
    envs.call("harder")
    envs.call("write_note", "notes", remember=False)
    envs.set_attr("wind.speed", 1, indices=0)
    agent.collect()
    Path("fuse").touch()
    with pytest.warns(PPOWarning, match="(?i)restart"):
        rollout = agent.collect()
    assert rollout.observations[-1, :, 0].tolist() == [6, 6]
    assert envs.get_attr("wind.speed") == [1, 0]
    assert Path("notes").read_text() == "xx"
    agent.close()


def test_a_value_for_a_worker_that_has_just_died_reaches_its_successor():
    with closing(make_agent(LEVELS, WORKERS, "env.max_restarts=1")) as agent:
        agent.collect()
        agent.collector.envs._workers[0]._process.kill()
        agent.training_envs.set_attr("level", 7)
        with pytest.warns(PPOWarning, match="(?i)restart"):
            agent.collect()
        assert agent.training_envs.get_attr("level") == [7, 7]


class Mode(enum.Enum):
    HARD = 1


def test_a_scripts_new_value_goes_over_the_saved_one_and_a_lost_one_is_named():
    agent = make_agent(LEVELS, "env.kwargs.length=16")
    agent.train(steps=32)
    for name, value in {"level": 3, "fault": Mode.HARD, "wind.speed": 2}.items():
        agent.training_envs.set_attr(name, value)
    agent.training_envs.set_attr("metadata", {"scale": lambda x: x})
    agent.close()
    resumed = PPO.resume(agent.run_dir)
    resumed.training_envs.set_attr("wind.speed", 9)
    with pytest.warns(PPOWarning, match=r"set_attr\('metadata'\) was given a value that a checkp"):
        resumed.train(steps=0)
    found = [resumed.training_envs.get_attr(name, 0) for name in ("level", "fault", "wind.speed")]
    assert found == [[3], [Mode.HARD], [9]]
    resumed.close()


def test_the_log_stays_small_and_keeps_the_latest_of_everything():
    agent = make_agent(LEVELS)
    agent.train(steps=32)
    envs = agent.training_envs
    envs.call("harder")
    for number in range(3 * changes.MOST_CHANGES):
        envs.set_attr("wind.speed", number)
    for _ in range(9):
        envs.set_attr("metadata", {"table": np.zeros(2**19)})
    agent.close()
    assert len(checkpoint(agent.run_dir)["training"]["env_changes"]["changes"]) <= 6
    resumed = PPO.resume(agent.run_dir)
    resumed.train(steps=0)
    assert resumed.training_envs.get_attr("wind.speed") == [number] * 2
    assert resumed.training_envs.get_attr("level") == [1, 1]
    with pytest.warns(PPOWarning, match=r"only the latest calls of harder\(\)"):
        [resumed.training_envs.call("harder", indices=0) for _ in range(changes.MOST_CHANGES)]
    resumed.close()


def test_a_schedule_sets_its_attribute_before_each_iteration_and_not_in_evaluation():
    schedule = "env.schedules.level={points: [[0.25, 1], [0.75, 4]], integer: true}"
    agent = trained(LEVELS, schedule, "env.info_keys=[level] eval.every=64")
    assert column(agent.run_dir, "info_level") == [1, 1, 3, 4]
    assert column(agent.run_dir, "schedule_env_level") == [1, 1, 3, 4]
    assert column(agent.run_dir, "eval_info_level") == [0, 0, 0]
    assert json.dumps(read_json(agent.run_dir)["final"]["info"]) == '{"level": 0.0}'


def test_a_schedule_for_what_the_env_lacks_is_refused_before_the_run():
    with pytest.raises(ConfigError, match=r"env.schedules.Level: .*Did you mean level\?"):
        make_agent(LEVELS, "env.schedules.Level=2")


class Tuned(Levels):
    common = {"bonus": 0}  # noqa: RUF012

    def __init__(self, settings):
        super().__init__()
        self.settings = settings

    @property
    def copied(self):
        return dict(self.settings)


def test_each_env_has_its_own_arguments_and_a_shared_or_copied_object_is_named():
    agent = make_agent("env.kwargs.settings.bonus=0", env=Tuned)
    envs = agent.training_envs
    envs.set_attr("settings.bonus", 9, indices=0)
    assert envs.get_attr("settings.bonus") == [9, 0]
    assert agent.config.env.kwargs == {"settings": {"bonus": 0}}
    assert agent.evaluate().reward_per_step < 1
    with pytest.warns(PPOWarning, match="an object that the envs share"):
        envs.set_attr("common.bonus", 0)
    with pytest.raises(PPOError, match="copied gives a new copy each time"):
        envs.set_attr("copied.bonus", 1)


def test_evaluate_says_that_it_does_not_follow_a_schedule(capsys):
    run = str(trained(LEVELS, "env.schedules.level=3 eval.source=training").run_dir)
    assert main(["evaluate", run, "env.schedules.level=5"]) == 2
    assert "applies to training alone" in capsys.readouterr().err
    with warnings.catch_warnings(action="always"):
        assert main(["evaluate", run]) == 0
    assert "These envs are new ones" in capsys.readouterr().err


def test_a_repeated_action_with_masks_and_a_critic_resumes_exactly():
    resumes_exactly("env.id=Taxi env.action_repeat=2 ppo.critics.p.info_key=prob", SHORT_RIDES)
