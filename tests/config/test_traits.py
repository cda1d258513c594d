from typing import Annotated

import pytest

from ppo import ConfigError, PPOWarning, load_config
from ppo.config import traits
from ppo.config.defaults.resolve import EnvFacts, resolve_defaults
from ppo.config.policy_keys import inherit_policy, require_same_policy
from ppo.config.section import Section
from ppo.config.traits import keys_with


@pytest.mark.parametrize(
    ("trait", "keys"),
    [
        (
            traits.FixedOnceBegun,
            "ppo.defaults pretrain.data pretrain.epochs pretrain.minibatch_size "
            "pretrain.learning_rate pretrain.held_out run.dir run.init_from "
            "run.converted_from run.seed",
        ),
        (traits.IsFile, "env.tasks.embeddings env.tasks.labels network.vocabulary pretrain.data"),
        (
            traits.NamesModule,
            "agent env.id env.wrappers.*.id network.encoders.*.id "
            "eval.env.id eval.env.wrappers.*.id run.loggers.*.id",
        ),
        (
            traits.FreeForm,
            "env.kwargs env.wrappers.*.kwargs env.agents.settings "
            "network.encoders.*.kwargs eval.env.kwargs "
            "eval.env.wrappers.*.kwargs run.loggers.*.kwargs options",
        ),
        (
            traits.UserNames,
            "env.schedules env.agents.groups env.agents.settings env.agents.teams "
            "network.encoders ppo.critics",
        ),
    ],
)
def test_the_keys_with_a_trait(trait, keys):
    assert keys_with(trait) == keys.split()


def test_a_sections_trait_holds_for_every_key_below_it():
    class Inner(Section):
        a: int = 0
        b: int = 0

    class Outer(Section):
        marked: Annotated[Inner, traits.Incidental] = Inner()
        plain: Inner = Inner()
        c: Annotated[int | None, traits.Incidental] = None

    assert keys_with(traits.Incidental, Outer) == ["marked.a", "marked.b", "c"]


def test_a_policy_is_inherited_where_it_is_left_open_and_guarded_where_it_is_not():
    trained = load_config(None, ["network.policy=[8]", "env.markov_length=3", "ppo.sde_steps=4"])
    config = inherit_policy(load_config(None, ["ppo.sde_steps=9"]), trained)
    assert (config.network.policy, config.env.markov_length, config.ppo.sde_steps) == ([8], 3, 9)
    require_same_policy(config, trained)
    with pytest.raises(ConfigError, match=r"ppo\.sde_steps: .* trained with 4"):
        require_same_policy(config.replace("ppo", sde_steps=None), trained)


@pytest.mark.parametrize(
    ("overrides", "continuous", "message"),
    [
        ("ppo.std=1 ppo.distribution=gaussian", False, "ppo.std .* actions are discrete"),
        ("ppo.std=1 ppo.distribution=beta", True, "ppo.std .* a Beta learns"),
        ("network.memory_size=8", True, "network.memory_size .* network.memory is null"),
        ("ppo.priority_correction=0.5", True, "priority_exponent is 0"),
        ("network.tokens=characters", True, "network.tokens .* no text"),
        ("network.image_symbols=3", True, "no byte image"),
        ("ppo.normalize_observations=true", True, "it applies to a Box"),
    ],
)
def test_a_key_that_lacks_what_it_needs_gets_one_warning(overrides, continuous, message):
    facts = EnvFacts(continuous, False, False, False, False, 0, 0, None)
    with pytest.warns(PPOWarning, match=message) as caught:
        resolve_defaults(load_config(None, overrides.split()), facts)
    assert len(caught) == 1
