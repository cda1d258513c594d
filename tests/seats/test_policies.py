"""Games with a known answer, and what a user gets of their policies."""

import json

import numpy as np
import pytest
import torch

from ppo import PPO, ActorCritic, ConfigError, NonFiniteError, PPOError, PPOWarning, load_policy
from ppo.__main__ import main
from ppo.exporting.standalone import StandalonePolicy
from ppo.exporting.verification import verify
from tests.harness import column, events, make_agent, same_weights, tiny_config, trained, weights
from tests.toy_games import Doors

GAMES = "env.id=tests.toy_games"
SIGNAL, NIM = f"{GAMES}:Signal", f"{GAMES}:Nim"
LEARN = "env.num_envs=8 ppo.learning_rate=0.02 ppo.minibatch_size=128 ppo.epochs=4 eval.episodes=16"


@pytest.mark.parametrize("vector", [True, False])
def test_a_shared_policy_tells_apart_agents_that_see_the_same(vector):
    agent = trained(f"{GAMES}:Doors env.kwargs.vector={vector}", LEARN, "ppo.total_steps=512")
    seen = [1.0] if vector else 1
    assert [load_policy(agent.run_dir, player=f"guest_{n}").act(seen) for n in (0, 1)] == [0, 1]
    with pytest.warns(PPOWarning, match="acts as guest_0. For guest_1"):
        assert load_policy(agent.run_dir).act(seen) == 0
    policy = load_policy(agent.run_dir, player="guest_1")
    module = StandalonePolicy(policy)
    assert module.input_names == ["observation"]
    assert module(torch.tensor([seen]))[0].tolist() == [1]
    assert verify(module, lambda inputs: module(*inputs.values()), policy)


def test_groups_give_like_agents_a_policy_each():
    groups = "env.agents.groups={left: [guest_0], right: [guest_1]}"
    agent = trained(f"{GAMES}:Doors", groups, LEARN, "ppo.total_steps=512")
    assert [load_policy(agent.run_dir, player=name).act([0]) for name in ("left", "right")] == [
        0,
        1,
    ]
    with pytest.raises(ConfigError, match=r"several policies.*: guest_0, guest_1"):
        load_policy(agent.run_dir)


def test_a_policy_that_is_not_told_its_agent_plays_further_ones(capsys):
    agent = trained(f"{GAMES}:Doors env.agents.identity=false")
    assert main(["evaluate", str(agent.run_dir), "env.kwargs.count=3", "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["returns"]) <= {1 / 3, 2 / 3}


class Counting(PPO):
    """Keeps ordinary Python state, and sizes a module by its own policy's actions."""

    def __init__(self, config, weight=0.1):
        super().__init__(config)
        self.weight, self.seen, self.hooks = weight, 0, []
        self.probe = torch.nn.Linear(self.network.feature_size, 1)

    def compute_rewards(self, rollout):
        self.seen += int(rollout.valid.sum())
        return rollout.rewards

    def losses(self, batch, output):
        probe = self.weight * (self.probe(output.features.detach()) - 1).square().mean()
        return {**super().losses(batch, output), "probe": probe}

    def on_iteration_end(self, metrics):
        self.hooks.append(self.steps)
        metrics["seen"] = self.seen
        self.run_log.picture("probe", self.probe.weight.sigmoid())


def test_unlike_agents_learn_a_code_and_a_subclass_applies_to_each():
    agent = make_agent(SIGNAL, LEARN, "ppo.total_steps=1536", cls=Counting)
    result = agent.train()
    assert result.group_returns == {"speaker": 2, "listener": 1}
    assert result.mean_return == 1.5
    speaker, listener = (load_policy(agent.run_dir, player=n) for n in ("speaker", "listener"))
    assert listener.act(np.eye(2)[speaker.act(0)]) < 0 < listener.act(np.eye(2)[speaker.act(1)])
    assert list(agent.players) == ["speaker", "listener"]
    losses = {}
    for name, player in agent.players.items():
        assert (player.seen, player.hooks[-1], player.iteration) == (1536, 1536, 12)
        losses[name] = column(agent.run_dir, f"players_{name}_loss_probe")
        assert losses[name][-1] < losses[name][0] / 4
        assert f"players/{name}/probe" in events(agent.run_dir).Tags()["images"]
    mean = np.mean(list(losses.values()), 0)
    assert column(agent.run_dir, "loss_probe") == pytest.approx(mean, rel=1e-4)
    assert column(agent.run_dir, "players_listener_policy_std")
    assert (speaker.config.ppo.std, speaker.normalizer) == (None, None)
    assert listener.normalizer.count == 1536


def test_players_get_the_constructors_arguments_but_not_a_scripts_attributes():
    agent = Counting(tiny_config(SIGNAL), 0.5)
    assert [player.weight for player in agent.players.values()] == [0.5, 0.5]
    with pytest.raises(PPOError, match="All players train together"):
        agent.players["listener"].train()
    agent.weight = 2
    with pytest.warns(PPOWarning, match="agent.weight was set for the policy speaker alone"):
        agent.train()


@pytest.mark.filterwarnings("error:agent.*was set for the policy")
@pytest.mark.parametrize(("encoded", "critic"), [("left", "shared"), ("right", "own")])
def test_what_ppo_loads_or_caches_is_not_taken_for_a_scripts_attribute(encoded, critic):
    encoder = "network.encoders.observation.id=tests.seats.test_moved_code:Plain"
    groups = "env.agents.groups={left: [guest_0], right: [guest_1]}"
    own = f"env.agents.settings.{encoded}.{encoder}"
    run = trained(f"{GAMES}:Doors env.agents.critic={critic}", groups, own).run_dir
    agent = PPO.resume(run, ["ppo.total_steps=256"])
    agent.train()
    assert agent.steps == 256


def test_any_player_can_stop_the_run_and_a_nan_names_its_policy():
    class Stops(PPO):
        def on_iteration_end(self, metrics):
            if self.policy.player == "listener":
                self.stop()

    class Fails(PPO):
        def value_loss(self, batch, output):
            return output.value.mean() * (np.nan if self.policy.player == "listener" else 1)

    assert trained(SIGNAL, cls=Stops).iteration == 1
    with pytest.raises(NonFiniteError, match="loss/value is NaN for listener, during iteration 1"):
        trained(SIGNAL, cls=Fails)


def test_a_policy_has_its_own_settings_which_the_runs_config_repeats():
    agent = trained(SIGNAL, "env.agents.settings.speaker.network.policy=[4] ppo.std=0.25")
    again = PPO(agent.run_dir / "config.yaml")
    again.train()
    for name, width in ("speaker", 4), ("listener", 16):
        assert again.players[name].network.feature_size == width
        assert same_weights(*(weights(each.players[name].policy) for each in (agent, again)))
    assert column(agent.run_dir, "players_listener_policy_std") == [0.25] * 4
    with pytest.raises(ConfigError, match=r"settings.listener.network.policy: is part of"):
        PPO.resume(agent.run_dir, "env.agents.settings.listener.network.policy=[8]")
    child = make_agent(SIGNAL, f"run.init_from={agent.run_dir} network.policy=[4]")
    for name, player in child.players.items():
        assert same_weights(weights(player.policy), weights(agent.players[name].policy))


class Scaled(ActorCritic):
    def forward(self, states):
        output = super().forward(states)
        output.value = 2 * output.value
        return output


class WithOwnForward(PPO):
    network_class = Scaled


@pytest.mark.parametrize(
    ("game", "cls", "state"),
    [
        ("Signal", PPO, {"speaker": 1, "listener": [0, 0]}),
        ("SignalWithState", WithOwnForward, [1, 0, 0]),
    ],
)
def test_a_shared_critic_sees_what_the_policy_does_not(game, cls, state):
    agent = make_agent(f"{GAMES}:{game} env.agents.critic=shared", cls=cls)
    agent.collect()
    rollout = agent.players["listener"].collect()
    first = rollout.steps % 2 == 1  # where the listener has heard nothing, whatever the side
    assert len(rollout.observations["observation"][first].unique(dim=0)) == 1
    part = "shared_state.speaker" if game == "Signal" else "shared_state"
    assert len(rollout.observations[part][first].unique(dim=0)) == 2
    policy = load_policy(agent.save("policy.pt"), player="listener", agent=cls)
    module = StandalonePolicy(policy)
    assert module.input_names == ["observation"]
    assert module(torch.zeros(1, 2))[0].item() == pytest.approx(policy.act([0, 0])[0])
    other = state | {"speaker": 0} if game == "Signal" else [0, 0, 0]
    values = [policy.value({"observation": [0, 0], "shared_state": s}) for s in (state, other)]
    assert values[0] != values[1]
    with pytest.raises(ConfigError, match="needs the parts that the critic reads: shared_state"):
        policy.value([0, 0])


def test_a_forward_that_shows_the_policy_the_shared_state_is_refused():
    class Peeking(ActorCritic):
        def forward(self, states):
            output = super().forward(states)
            output.distribution = self.action_head(output.features + states["shared_state"].sum())
            return output

    cls = type("Agent", (PPO,), {"network_class": Peeking})
    with pytest.raises(ConfigError, match=r"Peeking.forward lets the policy read shared_state"):
        make_agent(f"{GAMES}:SignalWithState env.agents.critic=shared", cls=cls)


@pytest.mark.parametrize(
    "keys",
    [
        "env.markov_length=2",
        pytest.param("network.memory=gru network.memory_size=8 ppo.sequence_length=4", id="gru"),
    ],
)
def test_each_seat_remembers_its_own_cue(keys):
    agent = make_agent(
        f"{GAMES}:Recall env.agents.identity=false ppo.total_steps=1536", LEARN, keys
    )
    assert agent.train().mean_return == 1


def test_policies_are_never_handed_to_other_agents():
    def reversed_doors():
        env = Doors()
        env.possible_agents.reverse()
        return env

    for keys in "env.agents.groups={left: [guest_0], right: [guest_1]}", "":
        run = trained(f"{GAMES}:Doors ppo.total_steps=32", keys).run_dir
        with pytest.raises(ConfigError, match="their order in possible_agents"):
            make_agent(f"run.init_from={run}", keys, env=reversed_doors)
        with pytest.raises(ConfigError, match="their order in possible_agents"):
            PPO.resume(run, env=reversed_doors)


def test_every_policys_schedules_see_the_runs_metrics():
    class Adaptive(PPO):
        def step_schedules(self, metrics):
            self.seen = metrics["train/return"], metrics["update/approx_kl"]

    agent = trained(SIGNAL, cls=Adaptive)
    speaker, listener = (player.seen for player in agent.players.values())
    assert speaker[0] == listener[0] == column(agent.run_dir, "train_return")[-1]
    assert speaker[1] != listener[1]


def test_an_override_that_misses_a_policy_and_a_shared_module_get_a_warning():
    run = trained(SIGNAL, "ppo.total_steps=32").run_dir
    with pytest.warns(PPOWarning, match=r"of ppo.entropy_coef does not reach listener"):
        PPO.resume(run, "ppo.entropy_coef=0.3").close()

    class Sharing(PPO):
        def __init__(self, config, head):
            super().__init__(config)
            self.head = head

    with pytest.warns(PPOWarning, match=r"self.head.weight is one weight in the agents of"):
        Sharing(tiny_config(SIGNAL, "ppo.total_steps=32"), torch.nn.Linear(1, 1)).train()


def test_a_finding_names_its_policy():
    keys = "env.agents.settings.listener.ppo.learning_rate={initial_value: 1e-3, decay_steps: 1}"
    with pytest.warns(PPOWarning, match="For listener: ppo.learning_rate has decayed to 0"):
        trained(SIGNAL, keys)


def test_a_minibatch_holds_at_most_the_steps_of_all_agents():
    with pytest.warns(PPOWarning, match=r"rollout_steps x 2 agents\), so it is lowered to 64"):
        make_agent(f"{GAMES}:Doors ppo.minibatch_size=65")
