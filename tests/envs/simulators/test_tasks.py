"""Building a simulator from its task's id, with stand-ins for the modules that are imported."""

import sys
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType

import gymnasium as gym
import pytest

from ppo import PPO, ConfigError, load_config
from ppo.__main__ import main
from ppo.envs.simulators import isaac_lab
from tests.envs.simulators import stand_ins
from tests.envs.simulators.stand_ins import LIMIT
from tests.harness import column, make_agent, read_json
from tests.toy_envs import Counter

pytestmark = pytest.mark.filterwarnings("ignore:The env gives no final observation")
TASKS = ["Mjlab-Points", "Mjlab-Velocity-Flat-Unitree-Go1"]


@pytest.fixture
def install(monkeypatch):
    def install(name, **members):
        module = ModuleType(name)
        vars(module).update(members, __spec__=ModuleSpec(name, None))
        monkeypatch.setitem(sys.modules, name, module)

    return install


@pytest.fixture
def mjlab(install):
    install("mjlab")
    install("mjlab.envs", ManagerBasedRlEnv=stand_ins.MjlabEnv)
    install(
        "mjlab.tasks.registry",
        list_tasks=lambda: TASKS,
        load_env_cfg=lambda name: stand_ins.task_config(1, auto_reset=True),
    )


@pytest.fixture
def register():
    before = dict(gym.registry)
    yield lambda *args, **kwargs: gym.register(*args, disable_env_checker=True, **kwargs)
    gym.registry.clear()
    gym.registry.update(before)


def test_an_id_alone_trains_and_the_run_can_be_evaluated(mjlab, capsys):
    assert main(["train", "env.id=Mjlab-Points", "ppo.total_steps=1", "run.dir=run"]) == 0
    header = capsys.readouterr().out
    assert "Mjlab-Points x 64" in header
    assert "critic, which the policy does not read" in header
    config = load_config("run/config.yaml")
    assert (config.eval.episodes, config.eval.source) == (64, "training")
    assert main(["evaluate", "run"]) == 0
    assert f"return {read_json('run')['final']['mean_return']:.6g} " in capsys.readouterr().out


def test_a_gpu_gets_more_envs_and_evaluations_leave_time_for_whole_episodes(mjlab, gpu):
    agent = PPO({"env": {"id": "Mjlab-Points"}})
    assert (agent.config.env.num_envs, agent.collector.envs.envs.device) == (1024, "cuda:0")
    assert (str(agent.device), agent.config.eval.every) == ("cuda:0", 4 * LIMIT * 1024)
    assert make_agent("env.id=Mjlab-Points run.device=cpu").collector.envs.envs.device == "cpu"


def test_kwargs_are_written_into_the_tasks_config(mjlab):
    kwargs = "env.kwargs={rewards.centre.weight: '2', span: [3, 4], auto_reset: false}"
    cfg = make_agent("env.id=Mjlab-Points", kwargs).collector.envs.envs.cfg
    assert (cfg.rewards["centre"].weight, cfg.span, cfg.auto_reset) == (2, (3, 4), False)
    assert cfg.scene.num_envs == 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("env.id=Mjlab-Point", "mjlab has no task 'Mjlab-Point'. Did you mean Mjlab-Points"),
        ("env.kwargs.rewards.center.weight=2", "rewards.center: .*no such setting.*centre"),
        ("env.kwargs.auto_reset=never", "auto_reset: expected true or false"),
        ("env.kwargs.rewards.centre=2", "centre: expected a mapping of some of: weight"),
        ("env.kwargs.scene.num_envs=4", "write env.num_envs"),
        ("env.kwargs.num_envs=4", "write env.num_envs"),
        ("env.backend=process", "env.backend: cannot be applied to a simulator"),
        ("env.max_restarts=1", "env.max_restarts: cannot be applied to a simulator"),
    ],
)
def test_a_mistake_is_named(mjlab, setting, message):
    with pytest.raises(ConfigError, match=message):
        make_agent("env.id=Mjlab-Points", setting)


@pytest.mark.parametrize(
    ("task", "module", "package"),
    [
        ("Mjlab-Cartpole-Balance", "mjlab", "mjlab"),
        ("Isaac-Cartpole", "isaaclab", "isaaclab"),
        ("IsaacContrib-Lift", "isaaclab", "isaaclab"),
        ("PickCube-v1", "mani_skill", "mani_skill"),
        ("brax/ant", "brax", "brax"),
        ("playground/CartpoleBalance", "mujoco_playground", "playground"),
    ],
)
def test_a_missing_simulator_is_named_with_its_install_command(task, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=f"pip install {package}$"):
        make_agent(f"env.id={task}")


def test_the_legged_config_trains_with_an_adaptive_rate_and_a_privileged_critic(mjlab):
    small = ["env.num_envs=4", "ppo.minibatch_size=24", "ppo.total_steps=288", "run.verbose=false"]
    (agent := PPO(load_config("legged", small))).train()
    assert agent.network.spec.parts_seen_by("policy") == ["actor"]
    assert "critic" in agent.network.spec.parts_seen_by("value")
    assert len(set(column(agent.run_dir, "schedule_learning_rate"))) > 1


@pytest.mark.parametrize("version", [2, 3])
def test_isaac_lab_is_launched_as_its_version_needs(version, install, register, monkeypatch):
    calls = []

    def parse_env_cfg(name, device, num_envs):
        calls.append("parse")
        return stand_ins.task_config(num_envs, device=device, compute_final_obs=False)

    def launch(*args, **kwargs):
        calls.append("launch")
        return nullcontext()

    def import_module(name, real=isaac_lab.importlib.import_module):
        if name == "isaaclab_tasks":
            calls.append("import")
            register("Isaac-Points", stand_ins.IsaacEnv, kwargs={"env_cfg_entry_point": ""})
        return real(name)

    for name in "isaaclab", "isaaclab_tasks":
        install(name)
    install("isaaclab.app", **{"AppLauncher" if version == 2 else "launch_simulation": launch})
    install("isaaclab_tasks.utils", parse_env_cfg=parse_env_cfg)
    monkeypatch.setattr(isaac_lab.importlib, "import_module", import_module)
    isaac_lab._launch_isaac_sim.cache_clear()
    agent = make_agent("env.id=Isaac-Points env.kwargs.compute_final_obs=true")
    order = ["launch", "import", "parse"] if version == 2 else ["import", "parse", "launch"]
    assert calls == order
    assert agent.collector.envs.reason == "Isaac Lab"
    assert agent.collector.envs.envs.cfg.compute_final_obs


def test_maniskill_on_a_gpu_is_one_batch_that_plays_on_after_a_success(install, register, gpu):
    register("Points-v1", stand_ins.ManiSkillEnv)
    install("mani_skill.utils.registration", REGISTERED_ENVS={"Points-v1": None})
    install("mani_skill.vector.wrappers.gymnasium", ManiSkillVectorEnv=stand_ins.ManiSkillVectorEnv)
    agent = make_agent("env.id=Points-v1 env.num_envs=4 run.device=auto ppo.std=3")
    assert (agent.collector.envs.reason, str(agent.device)) == ("ManiSkill", "cuda:0")
    rollout = agent.collect()
    assert rollout.truncated.any()
    assert not rollout.terminated.any()


def test_maniskill_on_a_cpu_is_an_ordinary_env_in_its_own_wrapper(install, register):
    def unbatched(env, ignore_terminations):
        return gym.wrappers.TimeLimit(env, 3 if ignore_terminations else 99)

    register("Points-v1", Counter)
    install("mani_skill.envs")
    install("mani_skill.utils.registration", REGISTERED_ENVS={"Points-v1": None})
    install("mani_skill.utils.wrappers.gymnasium", CPUGymWrapper=unbatched)
    lengths = [
        make_agent("env.id=Points-v1 env.kwargs.length=5", setting).evaluate().lengths
        for setting in ("", "env.kwargs.ignore_terminations=false", "env.backend=sync")
    ]
    assert lengths == [[3, 3], [5, 5], [5, 5]]
