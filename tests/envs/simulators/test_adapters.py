"""Each simulator's conventions, on the stand-ins. test_real.py has the simulators themselves."""

from functools import partial

import gymnasium as gym
import pytest
import torch
from gymnasium import spaces

from ppo import PPO, ConfigError, PPOError, PPOWarning, load_policy
from ppo.arrays import named
from tests.envs.simulators import stand_ins
from tests.envs.simulators.stand_ins import BOUND, LIMIT
from tests.harness import column, events, make_agent, read_json, same_weights, trained

FOUR = "env.num_envs=4 ppo.normalize_observations=false ppo.std=1"
WITH_FINAL = {
    "mjlab, manual resets": partial(stand_ins.mjlab, auto_reset=False),
    "Isaac Lab 3": partial(stand_ins.isaac, compute_final_obs=True),
    "ManiSkill": stand_ins.maniskill,
    "ManiSkill, bare": stand_ins.ManiSkillEnv,
    "batched": stand_ins.Batched,
}
WITHOUT_FINAL = {
    "mjlab": stand_ins.mjlab,
    "Isaac Lab": stand_ins.isaac,
    "Isaac Lab, direct": partial(stand_ins.isaac, kind=stand_ins.IsaacDirectEnv),
    "rsl_rl": stand_ins.RslRlEnv,
    "Brax": stand_ins.BraxGymEnv,
}
ALL = WITH_FINAL | WITHOUT_FINAL
unwarned = pytest.mark.filterwarnings("ignore:The env gives no final observation")


def policy_part(states):
    """The position and the step count, [..., 2], of states with one frame."""
    return next(part for part in named(states).values() if part.shape[-1] == 2)[..., 0, :]


def check_transitions(rollout, has_final):
    """Compare a rollout with the task's own rules."""
    states, following = policy_part(rollout.states), policy_part(rollout.next_states)
    position = states[..., 0] + 0.5 * rollout.actions[..., 0].clamp(-1, 1)
    torch.testing.assert_close(rollout.rewards, 1 - position**2)
    assert rollout.terminated.equal(position.abs() > BOUND)
    assert rollout.terminated.any()
    assert (rollout.truncated & ~rollout.terminated).any()
    expected = torch.stack([position, states[..., 1] + 1], -1)
    if not has_final:
        expected = torch.where(rollout.ended[..., None], states, expected)
    torch.testing.assert_close(following, expected)
    assert (policy_part(rollout.timeline)[1:, :, 1] == 0).equal(rollout.ended)


@pytest.mark.parametrize("name", WITH_FINAL)
def test_an_episode_is_bootstrapped_from_its_final_observation(name):
    check_transitions(make_agent(FOUR, "ppo.rollout_steps=40", env=ALL[name]).collect(), True)


@pytest.mark.parametrize("name", WITHOUT_FINAL)
def test_without_a_final_observation_the_last_state_stands_in_and_the_run_says_so_once(name):
    with pytest.warns(PPOWarning, match="gives no final observation") as said:
        rollout = make_agent(FOUR, "ppo.rollout_steps=40", env=ALL[name]).collect()
    assert len(said) == 1
    check_transitions(rollout, has_final=False)
    assert rollout.next_values[rollout.ended].allclose(rollout.values[rollout.ended], atol=1e-6)


@unwarned
@pytest.mark.parametrize("name", ALL)
def test_evaluation_borrows_the_envs_whole_and_leaves_their_episodes_out_of_step(name):
    class Watching(PPO):
        def compute_rewards(self, rollout):
            self.first_ends = [*getattr(self, "first_ends", []), rollout.ended.int().argmax(0)]
            return rollout.rewards

    # So little noise that no point leaves its bounds, and every episode runs to the time limit.
    still = "ppo.std=1e-3 ppo.learning_rate=1e-9 ppo.total_steps=192 eval.every=64"
    agent = trained(FOUR, still, "eval.episodes=4", env=ALL[name], cls=Watching)
    assert agent.config.eval.source == "training"
    assert column(agent.run_dir, "eval_length") == [LIMIT] * 4
    assert [sorted(ends.tolist()) for ends in agent.first_ends] == [[1, 3, 5, 7]] * 3
    # Each env ends two episodes in a rollout, and three of the first ones were cut short.
    assert column(agent.run_dir, "train_episodes") == [5] * 3
    assert column(agent.run_dir, "train_length") == [LIMIT] * 3


@unwarned
@pytest.mark.parametrize(
    "name", ["mjlab", *(pytest.param(n, marks=pytest.mark.soak) for n in ALL if n != "mjlab")]
)
def test_the_task_is_learned(name):
    options = "env.num_envs=32 ppo.total_steps=8e3 ppo.learning_rate=1e-2 eval.episodes=32"
    agent = make_agent(options, "ppo.epochs=4", env=partial(ALL[name], num_envs=32))
    # Standing still earns 2/3 a step, and going straight to the centre nearly 1.
    assert agent.train().mean_return > 0.93 * LIMIT


def test_a_finite_horizon_makes_a_time_out_the_end_of_all_reward():
    rollout = make_agent(FOUR, env=partial(stand_ins.mjlab, is_finite_horizon=True)).collect()
    assert not rollout.truncated.any()
    assert rollout.terminated.sum(0).min() >= 2


@unwarned
@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("mjlab", "Episode_Reward/centre"),
        ("mjlab, manual resets", "Episode_Reward/centre"),
        ("ManiSkill", "episode/return"),
        ("Brax", "episode/sum_reward"),
    ],
)
def test_logged_terms_reach_tensorboard_once_for_each_episode(name, tag):
    agent = trained("env.num_envs=1 ppo.rollout_steps=32", env=partial(ALL[name], num_envs=1))
    logged = [event.value for event in events(agent.run_dir).Scalars(f"simulator/{tag}")]
    assert logged == pytest.approx(column(agent.run_dir, "train_return"), rel=1e-5)


def test_success_is_that_of_the_ended_episode_and_not_of_the_next():
    for name in "ManiSkill", "ManiSkill, bare":
        assert set(column(trained(FOUR, env=ALL[name]).run_dir, "train_success")) == {1}


@unwarned
def test_a_simulator_that_is_passed_built_is_used_and_left_open():
    env = stand_ins.mjlab()
    before = stand_ins.MjlabEnv.built
    agent = trained(FOUR, env=env)
    assert agent.evaluate(4).episodes == 4
    assert (stand_ins.MjlabEnv.built, env.is_closed) == (before, False)
    assert agent.collector.envs.envs.points is env.points
    assert read_json(agent.run_dir)["backend"] == {"name": "simulator", "reason": "mjlab"}


@unwarned
def test_a_simulator_resumes_with_new_episodes_and_can_be_evaluated_afterwards():
    run = trained(FOUR, "env.id=tests.envs.simulators.stand_ins:isaac").run_dir
    with pytest.warns(PPOWarning, match="cannot save IsaacEnv in mid-episode"):
        result = (agent := PPO.resume(run, ["ppo.total_steps=256"])).train()
    assert column(run, "step") == [64, 128, 192, 256]
    assert agent.evaluate() == result


def test_a_simulator_with_a_state_dict_resumes_exactly():
    options = "env.id=tests.envs.simulators.stand_ins:Batched ppo.learning_rate=1e-3"
    options += " ppo.rollout_steps=2 ppo.recompute_advantages=false ppo.total_steps=40"
    unbroken, run = trained(FOUR, options), trained(FOUR, options, "ppo.total_steps=8").run_dir
    (resumed := PPO.resume(run, ["ppo.total_steps=40"])).train()
    assert same_weights(resumed.policy.state_dict(), unbroken.policy.state_dict())
    assert column(run, "train_episodes") == column(unbroken.run_dir, "train_episodes")


@unwarned
def test_a_policy_acts_without_the_privileged_part():
    run = trained(FOUR, env=stand_ins.RslRlEnv).run_dir
    assert load_policy(run).act({"state": [0.5, 1]}).shape == (1,)


def test_a_number_of_envs_that_the_function_was_not_told_is_pointed_out():
    with pytest.warns(PPOWarning, match="env.num_envs is 2, but the simulator was built with 4"):
        make_agent(env=stand_ins.mjlab)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("env.action_repeat=2", "env.action_repeat: cannot be applied to a simulator"),
        ("eval.video=true", "a simulator cannot be drawn"),
        ("eval.source=own", "Simulation context already exists.*Set eval.source=training"),
    ],
)
def test_what_a_simulator_cannot_do_is_refused_before_the_run(setting, message):
    with pytest.raises(ConfigError, match=message):
        trained(FOUR, setting, env=stand_ins.isaac)


def test_a_batched_env_that_does_not_say_when_it_resets_is_asked():
    class Silent(stand_ins.Batched):
        is_vector_env = False

    with pytest.raises(ConfigError, match=r"Silent steps a batch.*autoreset_mode"):
        make_agent(FOUR, env=Silent)


def test_a_batch_of_one_behind_a_wrapper_that_unbatches_it_is_an_ordinary_env():
    class Single(gym.Wrapper):
        def __init__(self):
            super().__init__(stand_ins.ManiSkillEnv(num_envs=1))
            self.observation_space, self.action_space = stand_ins.box(2), spaces.Box(-1, 1, (1,))

        def step(self, action):
            return self.env.step(torch.as_tensor(action)[None])

    assert make_agent(env=Single).collector.envs.name == "sync"


def test_an_ordinary_env_that_holds_a_vector_env_is_no_simulator():
    class Steering(gym.Env):
        observation_space, action_space = stand_ins.box(4), spaces.Discrete(2)

        def __init__(self):
            self.env = gym.make_vec("CartPole-v1", 3, "sync")

        def reset(self, seed=None, options=None):
            return self.env.reset(seed=seed)[0][0], {}

    agent = make_agent(env=lambda: gym.wrappers.TimeLimit(Steering(), 5))
    assert agent.collector.envs.name == "sync"


@unwarned
def test_neither_the_logs_nor_a_curriculum_see_an_evaluation_or_the_time_limit_after_it():
    class Judged(stand_ins.MjlabEnv):
        def __init__(self, cfg, device):
            super().__init__(cfg, device)
            self.curriculum_manager, self.steps = Curriculum(), 0

        def step(self, action):
            self.steps += 1
            self.curriculum_manager.compute(self.steps)
            return super().step(action)

    class Curriculum:
        def __init__(self):
            self.seen = []

        def compute(self, step):
            self.seen.append(step)

    env = Judged(stand_ins.task_config(auto_reset=True), "cpu")
    agent = make_agent(FOUR, "ppo.std=3 ppo.rollout_steps=7 eval.episodes=4", env=env)
    agent.collect()
    assert agent.collector.take_metrics()["train/episodes"] > 0
    assert agent.evaluate().lengths == [LIMIT] * 4
    assert agent.collect().terminated.any()
    metrics = agent.collector.take_metrics()
    assert metrics["train/episodes"] == 0
    assert not any(tag.startswith("simulator/") for tag in metrics)
    agent.collect()
    assert agent.collector.take_metrics()["train/episodes"] > 0
    assert env.curriculum_manager.seen == [*range(1, 8), *range(23, 30)]
    agent.evaluate()
    agent.close()
    assert "compute" not in vars(env.curriculum_manager)


@pytest.mark.parametrize(
    ("setting", "attribute"),
    [("env.stagger=false", {}), ("", {"reconfiguration_freq": 1}), ("", {"draw_step": 0})],
)
def test_episodes_stay_in_step_if_asked_or_if_the_task_needs_it(setting, attribute):
    env = stand_ins.maniskill()
    vars(env.unwrapped).update(attribute)
    rollout = make_agent(FOUR, "ppo.std=1e-3", setting, env=env).collect()
    assert rollout.ended.int().argmax(0).tolist() == [LIMIT - 1] * 4


@unwarned
def test_isaac_lab_gets_a_discrete_action_as_a_column():
    class Choosing(stand_ins.IsaacEnv):
        def __init__(self, cfg):
            super().__init__(cfg)
            self.single_action_space = spaces.Discrete(2)
            self.action_space = spaces.MultiDiscrete([2] * 4)

    rollout = make_agent(
        FOUR, "ppo.std=null", env=partial(stand_ins.isaac, kind=Choosing)
    ).collect()
    position = policy_part(rollout.states)[..., 0] + 0.5 * rollout.actions
    torch.testing.assert_close(rollout.rewards, 1 - position**2)


def test_a_log_counts_in_every_step_whatever_objects_hold_it():
    class Logging(stand_ins.Batched):
        count, buffer = 0, torch.zeros(4)

        def step(self, action):
            self.count += 1
            *result, info = super().step(action)
            log = {"rare": self.count == 1, "fixed": 0.5, "reused": self.buffer.fill_(self.count)}
            log |= {"nested": {"list": [1, 2]}, "note": "text", "/empty": torch.zeros(0)}
            return *result, info | {"log": log, "level": 3}

    agent = make_agent(FOUR, "env.info_keys=[level]", env=Logging)
    agent.collect()
    metrics = agent.collector.take_metrics()
    terms = {tag[10:]: x for tag, x in metrics.items() if tag.startswith("simulator/")}
    assert terms == {"rare": 1 / 16, "fixed": 0.5, "reused": 8.5, "nested/list": 1.5}
    assert metrics["info/level"] == 3


def test_a_shortened_episode_has_no_score_even_if_its_limit_is_called_a_termination():
    class Terminating(stand_ins.Batched):
        def step(self, action):
            observations, rewards, fell, timed_out, info = super().step(action)
            return observations, rewards, fell | timed_out, timed_out & False, info

    run = trained(FOUR, "ppo.std=1e-3 ppo.learning_rate=1e-9", env=Terminating).run_dir
    assert column(run, "train_length") == [LIMIT] * 2


@unwarned
def test_done_flags_without_time_outs_are_pointed_out():
    class Silent(stand_ins.RslRlEnv):
        def step(self, action):
            return *super().step(action)[:3], None

    with pytest.warns(PPOWarning, match=r"without extras\['time_outs'\]"):
        make_agent(FOUR, env=Silent).collect()


def test_loose_declarations_with_one_reading_are_taken():
    env = stand_ins.Batched()
    env.metadata, env.max_episode_length = {"autoreset_mode": "same_step"}, float("inf")
    envs = make_agent(FOUR, env=env).collector.envs
    assert (envs.idles, envs.time_limit) == (False, None)
    env.metadata = {"autoreset_mode": "later"}
    with pytest.raises(ConfigError, match="'later', not one of NEXT_STEP, SAME_STEP, DISABLED"):
        make_agent(FOUR, env=env)


def test_final_observations_of_the_ended_envs_alone_are_refused():
    class Sparse(stand_ins.Batched):
        def step(self, action):
            *result, info = super().step(action)
            return *result, {"final_obs": info["final_observation"][:1]}

    with pytest.raises(PPOError, match="must hold a whole observation for each of the 4 envs"):
        make_agent(FOUR, env=Sparse).collect()


def test_restarts_of_a_simulator_from_a_function_are_refused_by_their_own_key():
    with pytest.raises(ConfigError, match=r"env\.max_restarts: needs single envs"):
        make_agent("env.id=tests.envs.simulators.stand_ins:mjlab env.max_restarts=1 env.workers=1")
