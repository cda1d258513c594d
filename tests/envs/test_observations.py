"""What an env returns in a loose form is taken, wherever it has one reading."""

import pytest
from gymnasium.vector import SyncVectorEnv

from ppo import PPO, PPOError, PPOWarning
from tests.envs.untidy_envs import FORMS, Loose, Settings
from tests.harness import column, make_agent, trained
from tests.toy_envs import Counter

pytestmark = pytest.mark.usefixtures("warm_processes")


def first_observations(*overrides):
    agent = make_agent(f"env.id={Loose.__module__}:Loose", *overrides)
    rollout = agent.collect()
    agent.close()
    part = next(iter(getattr(rollout.observations, "parts", {"": rollout.observations}).values()))
    return part[:4, 0].flatten(1)[:, 0].tolist()


@pytest.mark.parametrize("form", list(FORMS)[:6])
def test_a_loose_observation_is_read_as_its_numbers(form):
    assert first_observations(f"env.kwargs.form={form}") == [0, 1, 2, 0]


@pytest.mark.parametrize("backend", ["sync", "process"])
def test_a_further_key_is_warned_of_once_and_no_unnamed_info_ends_the_run(backend):
    settings = f"env.kwargs.form=further_key env.backend={backend} env.workers=1"
    with pytest.warns(PPOWarning, match=r"does not see observation\['debug'\]") as caught:
        agent = trained(f"env.id={Loose.__module__}:Loose", settings)
    assert len(caught) == 1
    assert set(column(agent.run_dir, "train_return")) == {3}


def test_an_array_for_a_discrete_space_is_refused():
    with pytest.raises(PPOError, match="do not fit its observation_space"):
        first_observations("env.kwargs.form=boxed_choice")


def test_an_env_that_answers_every_name_has_no_masks_and_no_state_dict():
    agent = trained("run.dir=run", env=Settings)
    assert agent.config.env.action_mask == "auto"
    assert PPO.resume("run", {"ppo.total_steps": 160}, env=Settings).train().mean_return == 3


def test_a_missing_reward_is_named_under_action_repeat():
    with pytest.raises(PPOError, match="returned the reward None"):
        trained("env.action_repeat=2", env=lambda: Counter(reward=None))


def test_a_vector_env_is_seeded_by_the_run():
    def first_seed(seed):
        envs = SyncVectorEnv([Counter] * 2)
        trained(f"run.seed={seed}", env=envs)
        return envs.envs[0].seeds[0]

    assert first_seed(1) == first_seed(1) != first_seed(2)
