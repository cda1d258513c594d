import logging
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ppo import PPO, ConfigError, PPOError, PPOWarning, load_config, load_policy
from ppo.__main__ import main
from tests.costly_envs import TAUGHT
from tests.crashes import BASE, differences
from tests.harness import column, events, make_agent, read_json, same_weights, trained, weights


@pytest.mark.parametrize("overrides", ["", "run.engine=fused", TAUGHT])
def test_pieces_give_the_run_of_one_call_whatever_is_done_between_them(overrides):
    agent = make_agent(BASE, overrides)
    for steps in 40, 10, 0, 70:
        assert agent.train(steps=steps) is None
        assert read_json(agent.run_dir)["status"] == "paused"
        assert same_weights(weights(load_policy(agent.run_dir)), weights(agent.policy))
        random.random(), np.random.random(), torch.rand(1)
        agent.evaluate(deterministic=False)
        agent.policy.act(agent.observation_space.sample(), deterministic=False)
        load_policy(agent.save("policy.pt"))
    assert agent.steps == 128  # 120, in whole rollouts
    result = agent.train()
    assert result.returns == read_json(agent.run_dir)["final"]["returns"]
    assert differences(agent.run_dir, trained(BASE, overrides).run_dir) == []
    with pytest.raises(PPOError, match="already trained"):
        agent.train(steps=1)


def test_the_piece_that_spends_the_budget_finishes_the_run_and_leaves_it_open():
    class Counting(PPO):
        ends = 0

        def on_train_end(self):
            self.ends += 1

    agent = make_agent(cls=Counting)
    agent.train(steps=1e2)
    assert (agent.ends, read_json(agent.run_dir)["status"]) == (1, "finished")
    assert agent.training_envs.get_attr("gravity") == [9.8, 9.8]
    with pytest.warns(PPOWarning, match=r"ends at ppo.total_steps \(128\).*PPO.resume"):
        agent.train(steps=100)
    assert agent.train().returns == read_json(agent.run_dir)["final"]["returns"]
    assert (agent.steps, agent.ends) == (128, 1)


def test_a_paused_run_holds_its_folder_and_resumes_exactly_once_it_is_closed():
    agent = make_agent(BASE, TAUGHT)
    agent.train(steps=96)
    with pytest.raises(ConfigError, match=r"in use .* close\(\)"):
        PPO.resume(agent.run_dir)
    np.random.random()
    agent.close()
    resumed = PPO.resume(agent.run_dir)
    resumed.train(steps=32)
    assert resumed.steps == 128
    resumed.train()
    assert differences(agent.run_dir, trained(BASE, TAUGHT).run_dir) == []


def test_an_interrupt_pauses_a_piece():
    agent = make_agent(BASE)
    agent.on_iteration_start = lambda: agent.steps == 32 and signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        agent.train(steps=150)
    assert (agent.steps, signal.getsignal(signal.SIGINT)) == (64, signal.default_int_handler)
    agent.train(steps=32)
    assert agent.steps == 96
    agent.train()
    assert differences(agent.run_dir, trained(BASE).run_dir) == []


def test_a_signal_during_a_pieces_closing_save_is_not_lost(monkeypatch):
    agent = make_agent()
    agent.train(steps=32)

    def signal_in_the_next_save(metrics):
        monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGTERM))

    agent.on_iteration_end = signal_in_the_next_save
    with pytest.raises(KeyboardInterrupt):
        agent.train(steps=32)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    assert (agent.steps, read_json(agent.run_dir)["status"]) == (64, "paused")
    agent.close()


def test_a_scripts_random_numbers_go_on_between_pieces():
    agent = make_agent()
    random.seed(5)
    expected, drawn = random.Random(5), []
    for _ in range(3):
        agent.train(steps=32)
        drawn.append(random.random())
    agent.close()
    assert drawn == [expected.random() for _ in range(3)]


def test_a_fast_engine_sees_what_a_script_changes_between_pieces():
    agent = make_agent("run.engine=fused")
    agent.train(steps=64)
    body, head = agent.network.policy_body.requires_grad_(False), agent.network.action_head
    before = weights(body), weights(head)
    agent.train()
    assert same_weights(before[0], weights(body))
    assert not same_weights(before[1], weights(head))


def test_a_failed_piece_closes_the_run():
    agent = make_agent()
    agent.on_iteration_end = lambda metrics: agent.train(steps=1)
    with pytest.raises(PPOError, match="while the agent is training"):
        agent.train(steps=64)
    assert read_json(agent.run_dir)["status"] == "failed"
    PPO.resume(agent.run_dir).close()


@pytest.mark.parametrize("steps", [-1, 0.5, "many", True])
def test_bad_steps_are_refused_and_cost_nothing(steps):
    agent = make_agent()
    with pytest.raises(ConfigError, match="steps is a whole number"):
        agent.train(steps=steps)
    assert agent.train().episodes == 2


def test_a_saved_policy_serves_the_commands_and_a_new_run(capsys):
    agent = make_agent()
    agent.train(steps=32)
    assert main(["evaluate", str(agent.save("policy.pt"))]) == 0
    assert capsys.readouterr().out.strip() == str(agent.evaluate())
    child = make_agent("run.init_from=policy.pt")
    assert same_weights(weights(child.policy), weights(agent.policy))
    with pytest.raises(ConfigError, match="there is no folder nowhere"):
        agent.save("nowhere/policy.pt")
    agent.close()


def test_a_video_and_an_export_leave_the_training_as_it_is():
    agent = make_agent(BASE)
    agent.train(steps=64)
    with Image.open(agent.record_video("episode.gif")) as video:
        assert 1 < video.n_frames <= agent.evaluate().lengths[0]
    assert agent.export("policy.pt2") == Path("policy.pt2")
    agent.train()
    assert differences(agent.run_dir, trained(BASE).run_dir) == []


def test_a_hook_logs_through_the_run_log():
    class Logging(PPO):
        def on_train_start(self):
            self.run_log.picture("start", np.zeros((4, 4)))

        def compute_rewards(self, rollout):
            self.run_log.scalar("probe/steps", self.steps)
            return rollout.rewards

        def on_train_end(self):
            self.run_log.scalar("probe/last", 7)

    run = trained(cls=Logging).run_dir
    assert column(run, "probe_steps") == [32, 64, 96, 128]
    assert [(event.step, event.value) for event in events(run).Scalars("probe/last")] == [(128, 7)]
    assert [event.step for event in events(run).Images("start")] == [0]


def test_the_new_names_yield_to_a_subclass_and_to_a_later_mixin():
    class Mixin:
        run_log = logging.getLogger("mine")

        def export(self):
            return "mine"

    class Older(PPO, Mixin):
        def on_train_start(self):
            self.save, self.training_envs, self.compute_critic_rewards = True, [1], None

    agent = trained(cls=Older)
    assert (agent.export(), agent.run_log, agent.training_envs) == ("mine", Mixin.run_log, [1])


def test_a_run_follows_the_budget_of_a_config_that_a_hook_has_replaced():
    class Shorter(PPO):
        def on_iteration_start(self):
            self.config = load_config(self.config, "ppo.total_steps=64")

    assert trained(cls=Shorter).steps == 64
