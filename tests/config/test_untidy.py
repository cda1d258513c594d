"""Config files as people type them, and the limits on them."""

import random
from pathlib import Path

import pytest

from ppo import PPO, Config, ConfigError, load_config
from ppo.config.loading import config_text
from ppo.config.scalars import parse_number
from ppo.config.traits import all_keys
from tests.harness import make_agent
from tests.toy_envs import Counter

CLEAN = """\
env:
  id: FrozenLake-v1
  kwargs: {is_slippery: false, max_episode_steps: 7}
  quiet: true
network: {policy: [8, 8], value: [8, 8], shared: false, activation: relu}
ppo:
  gamma: 0.9
  clip: {decay_type: cosine, initial_value: 0.3}
run:
  dir: läufe/实验 1
"""
UNTIDY = """\
ENV:
  Id: FrozenLake-v1
  KWARGS: {is_slippery: off, max_episode_steps: "7"}
  quiet: Yes
Network: {policy: &sizes ["8", 2^3], value: *sizes, shared: False, activation: ReLU}
ppo:
  gamma: '0.9'
  Clip: {Decay_Type: COSINE, initial_value: 3e-1}
run:
  <<: {dir: "läufe/实验 1"}
"""


def load_text(text, encoding="utf-8"):
    Path("c.yaml").write_bytes(text.encode(encoding, "surrogatepass"))
    return load_config("c.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_an_untidy_file_means_what_the_clean_one_means(encoding):
    clean, untidy = load_text(CLEAN), load_text(UNTIDY.replace("\n", "\r\n"), encoding)
    assert untidy.replace("env", kwargs={}) == clean.replace("env", kwargs={})
    specs = [PPO(config).collector.envs.envs[0].spec for config in (clean, untidy)]
    assert specs[0].kwargs == specs[1].kwargs
    assert specs[0].max_episode_steps == specs[1].max_episode_steps == 7


def test_text_stays_text_where_the_env_takes_text_and_a_decimal_comma_is_caught():
    def make(name: str = "", mode="a", size: int | None = None, *, gain=1.0):
        assert (name, mode, size) == ("007", "no", 8)
        return Counter()

    make_agent("env.kwargs={name: '007', mode: no, size: '2^3'}", env=make)
    with pytest.raises(ConfigError, match=r"env\.kwargs\.gain: .*Write decimals with a point"):
        make_agent("env.kwargs.gain=9,81", env=make)


LAUGHS = "".join(f"  k{i}: &k{i} [{f'*k{i - 1}, ' * 9 if i else 'x'}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ppo:\n  clip: {initial_value: 0,2}", "c.yaml:2: ppo.clip: the comma before 2 starts"),
        ("ppo:\n  epochs: 9^9^9", "c.yaml:2: ppo.epochs: .* at most one \\^"),
        ("ppo:\n  epochs: 9^999999999", "c.yaml:2: ppo.epochs: expected a finite number"),
        ("ppo:\n  epochs: " + "0" * 5000 + "1", "c.yaml:2: ppo.epochs: expected a number"),
        ("# " + "x" * 2**21, "c.yaml: is larger than the limit of 2,097,152 bytes"),
        ("\noptions: " + "[" * 10**5, "c.yaml:2: nested more than 32 levels deep"),
        ("options:\n" + LAUGHS, r"c.yaml:\d+: holds more than 100,000 values"),
        ("options: {a: &a " + "x" * 9999 + ", b: [" + "*a, " * 999 + "]}", "2,097,152 characters"),
        ("env: {id: caf\udce9}", "c.yaml:1: not UTF-8 text"),
    ],
    ids=range(9),
)
def test_limits_and_causes(text, message):
    with pytest.raises(ConfigError, match=message):
        load_text(text)


def test_a_chain_of_extends_has_a_limit():
    for index in range(40):
        Path(f"{index}.yaml").write_text(f"extends: {index + 1}.yaml")
    with pytest.raises(ConfigError, match=r"31\.yaml:1: extends: more than 32 files"):
        load_config("0.yaml")


PIECES = [
    *"{}[]:,-#&*!|>'\"%@`?\t\n \0\ufeff\x85é^_.=\\~",
    *["\n  ", "- ", ": ", "<<", "*sizes", "&a", "null", "1e999", "-1", ".nan", "0x", "0o9", "1_"],
    *["!!int ", "!!float ", "!!set ", "!!binary ", "!!bool ", "---\n", "%YAML 9.9\n---\n", "? "],
    *['"\\U99999999"', '"\\ud800"', '"\\0"', "extends: ", "agent: ", "python_path: ", "{}", "[]"],
    *["tasks: ", "vocabulary: ", "2020-13-45", "x" * 300, "true", "~nobody/"],
]


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in (1, 2, 3))]


def mutated(text, generator):
    for _ in range(generator.randint(1, 3)):
        words = [index + 2 for index in range(len(text)) if text[index : index + 2] == ": "]
        start = (
            generator.choice(words)
            if words and generator.random() < 0.6
            else generator.randrange(len(text))
        )
        end = generator.choice([start, start + 1, text.find("\n", start)])
        text = (
            text[:start]
            + "".join(generator.choices(PIECES, k=generator.randint(0, 2)))
            + text[end:]
        )
    return text


@pytest.mark.parametrize("seed", SEEDS)
def test_any_file_gives_a_config_that_can_be_saved_or_our_own_error(seed):
    generator, loaded = random.Random(seed), 0
    base = UNTIDY + "extends: cartpole\npython_path: [a]\noptions: {a: 1}\n"
    for _ in range(150):
        try:
            config = load_text(mutated(base, generator))
        except ConfigError:
            continue
        loaded += 1
        assert config_text(load_text(config_text(config))) == config_text(config)
    assert loaded > 5


@pytest.mark.parametrize("seed", SEEDS)
def test_any_override_gives_a_config_or_our_own_error(seed):
    generator, outcomes = random.Random(seed), set()
    keys = [key.name for key in all_keys() if "*" not in key.name]
    for _ in range(400):
        value = "".join(generator.choices([*PIECES, *"0123456789" * 3], k=generator.randint(0, 3)))
        key = generator.choice([*keys, "extends"])
        try:
            outcomes.add(type(load_config(None, [f"{key}={value}"])))
        except ConfigError:
            outcomes.add(ConfigError)
    assert outcomes == {Config, ConfigError}


def test_any_text_is_no_number_or_the_one_that_python_reads():
    generator, numbers = random.Random(0), 0
    for _ in range(20_000):
        text = "".join(generator.choices("0123456789" * 2 + "+-.e_^ ,٣", k=generator.randint(1, 7)))
        if (number := parse_number(text)) is not None and abs(number) < 1e300:
            base, _, exponent = text.partition("^")
            size = abs(float(base)) ** float(exponent or 1)
            assert number == pytest.approx(-size if base.strip()[0] == "-" else size), text
            numbers += 1
    assert numbers > 5000
