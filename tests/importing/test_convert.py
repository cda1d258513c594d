"""Converted models are compared with the real Stable-Baselines3."""

import copy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from ppo import PPO, load_config, load_policy
from ppo.__main__ import main
from ppo.policy.layers import ACTIVATIONS
from tests.harness import column, make_agent, same_weights, weights

sb3 = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")
vec = sb3.common.vec_env

VECTOR = spaces.Box(-50, 50, (3,), np.float32)
PICTURE = spaces.Box(0, 255, (38, 44, 3), np.uint8)
WIDE = spaces.Box(np.float32([-1, 0]), np.float32([3, 40]))
TWO = spaces.Discrete(2)
SPACES = {}  # of the env that `Noise()` builds
OLD = Path(__file__).parent / "old_models"


class Noise(gymnasium.Env):
    """Random observations, in episodes of five steps."""

    def __init__(self):
        self.observation_space = copy.deepcopy(SPACES["observation"])
        self.action_space = SPACES["action"]
        if SPACES.get("masks"):
            self.action_masks = lambda: np.roll(SPACES["masks"], self.count)
        self.count = 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.count += 1
        return self.observation_space.sample(), float(np.sum(action)), self.count == 5, False, {}


@pytest.fixture(autouse=True)
def _no_logs(monkeypatch, tmp_path):
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path / "sb3"))


def use_spaces(observation, action, masks=None):
    SPACES.update(observation=observation, action=action, masks=masks)
    observation.seed(0)


def sb3_model(observation=VECTOR, action=TWO, policy="MlpPolicy", wrap=None, masks=None, **options):
    """Train and save a model, with heads that are large enough to tell states apart."""
    use_spaces(observation, action, masks)
    env = vec.DummyVecEnv([Noise])
    env = wrap(env) if wrap else env
    settings = {"n_steps": 16, "batch_size": 8, "n_epochs": 1, "seed": 0} | options
    model = (contrib.MaskablePPO if masks else sb3.PPO)(policy, env, **settings).learn(16)
    model.policy.action_net.weight.data *= 40
    model.save("model")
    if (normalizer := model.get_vec_normalize_env()) is not None:
        normalizer.training = False
        normalizer.save("normalizer.pkl")
    return model


def convert(*words, model="model.zip"):
    brief = ["eval.every=0", "eval.episodes=1", "run.device=cpu"]
    return main(["convert", str(model), f"env.id={__name__}:Noise", *brief, *words, "-o", "run"])


def assert_plays_alike(model):
    """Play two episodes through SB3's wrappers, and give our policy the env's raw observations."""
    policy, env = load_policy("run"), model.get_env()
    normalizer, seen = model.get_vec_normalize_env(), env.reset()
    for _ in range(10):
        raw = {key: part[0] for key, part in env.unwrapped.buf_obs.items()}
        raw = raw.get(None, raw)
        mask = env.unwrapped.envs[0].action_masks() if SPACES["masks"] else None
        options = {} if mask is None else {"action_masks": mask}
        actions, _ = model.predict(seen, deterministic=True, **options)
        value = model.policy.predict_values(model.policy.obs_to_tensor(seen)[0]).item()
        value = value if normalizer is None else normalizer.unnormalize_reward(value)
        assert policy.value(raw) == pytest.approx(value, rel=1e-5, abs=1e-5)
        np.testing.assert_allclose(policy.act(raw, mask), actions[0], rtol=1e-5, atol=1e-5)
        seen, _, (ended,), _ = env.step(actions)
        if ended:
            policy.reset()


def normalized(env, **options):
    return vec.VecNormalize(env, **{"clip_obs": 1.2, "epsilon": 20.0} | options)


def stacked(env, **options):
    return vec.VecFrameStack(env, 3, **options)


PARTS = spaces.Dict(
    [
        ("z", VECTOR),
        ("action_mask", spaces.MultiBinary(2)),
        ("camera", PICTURE),
        ("critic", spaces.MultiDiscrete([2, 3])),
    ]
)
SMALL_CNN = {"features_extractor_kwargs": {"features_dim": 8}}
CASES = {
    "wide box actions": {"action": WIDE, "policy_kwargs": {"net_arch": {"pi": [5], "vf": [4, 3]}}},
    "no hidden layers": {"action": WIDE, "policy_kwargs": {"net_arch": []}},
    "multi-discrete": {
        "observation": spaces.Discrete(1500),
        "action": spaces.MultiDiscrete([3, 2]),
    },
    "multi-binary": {"observation": spaces.MultiBinary([2, 3]), "action": spaces.MultiBinary(3)},
    "a board of bytes": {"observation": spaces.Box(0, 7, (3, 4), np.uint8)},
    "a flattened image": {"observation": spaces.Box(0, 255, (5, 6, 3), np.uint8), "wrap": stacked},
    "squashed gSDE": {"action": WIDE, "use_sde": True, "policy_kwargs": {"squash_output": True}},
    "normalised": {"action": WIDE, "wrap": normalized},
    "scaled rewards": {"wrap": lambda env: normalized(env, norm_obs=False)},
    "normalised, then stacked": {"action": WIDE, "wrap": lambda env: stacked(normalized(env))},
    "stacked, then normalised": {"wrap": lambda env: normalized(stacked(env)), "action": WIDE},
    "stacked first": {
        "observation": spaces.Box(-1, 1, (2, 4), np.float64),
        "wrap": lambda env: stacked(env, channels_order="first"),
    },
    "cnn": {"observation": PICTURE, "policy": "CnnPolicy", "action": WIDE, "wrap": stacked},
    "two cnns, channels first, unscaled": {
        "observation": spaces.Box(0, 1, (2, 36, 44), np.float32),
        "policy": "CnnPolicy",
        "policy_kwargs": {
            "net_arch": [4],
            "share_features_extractor": False,
            "normalize_images": False,
        }
        | SMALL_CNN,
    },
    "parts": {
        "observation": PARTS,
        "policy": "MultiInputPolicy",
        "action": WIDE,
        "wrap": lambda env: normalized(env, norm_obs_keys=["z"]),
    },
    "stacked parts": {
        "observation": spaces.Dict([("b", VECTOR), ("a", spaces.Box(0, 9, (2,))), ("c", PICTURE)]),
        "policy": "MultiInputPolicy",
        "wrap": lambda env: stacked(normalized(env, norm_obs_keys=["b"])),
    },
    "masked": {"action": spaces.Discrete(4), "masks": [1, 0, 0, 1]},
    "masked choices": {"action": spaces.MultiDiscrete([3, 3]), "masks": [1, 1, 0, 1, 1, 0]},
}


@pytest.mark.parametrize("case", CASES)
def test_actions_and_values_are_those_of_sb3(case):
    model = sb3_model(**CASES[case])
    assert convert(*["--vecnormalize=normalizer.pkl"] * Path("normalizer.pkl").exists()) == 0
    assert_plays_alike(model)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in ("prelu", "mish") else pytest.mark.soak)
        for name in ACTIVATIONS
    ],
)
def test_each_stock_activation(name):
    model = sb3_model(policy_kwargs={"activation_fn": ACTIVATIONS[name], "net_arch": [4, 4]})
    assert convert() == 0
    assert_plays_alike(model)


def test_a_gray_image_needs_no_channel_axis_in_our_env():
    model = sb3_model(spaces.Box(0, 255, (36, 40, 1), np.uint8), WIDE, "CnnPolicy", stacked)
    use_spaces(spaces.Box(0, 255, (36, 40), np.uint8), WIDE)
    assert convert() == 0
    frame = SPACES["observation"].sample()
    expected, _ = model.predict(np.stack([0 * frame, 0 * frame, frame]), deterministic=True)
    np.testing.assert_allclose(load_policy("run").act(frame), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "path", sorted(OLD.glob("*/*.zip")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_files_of_older_versions(path):
    expected = dict(np.load(path.with_suffix(".npz")))
    actions, values = expected.pop("actions"), expected.pop("values")
    if path.stem == "box":
        use_spaces(VECTOR, spaces.Box(-1, 3, (2,), np.float32))
        assert convert(f"--vecnormalize={path.with_suffix('.pkl')}", model=path) == 0
    else:
        use_spaces(spaces.Dict({"b": VECTOR, "a": spaces.Discrete(3)}), spaces.Discrete(4))
        assert convert(model=path) == 0
    policy, observations = load_policy("run"), expected.get("observations", expected)
    np.testing.assert_allclose(policy.act(observations), actions, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(policy.value(observations), values, rtol=1e-5, atol=1e-5)
    assert (policy.config.ppo.clip, policy.config.ppo.learning_rate) == (0.3, 0.01)


def test_the_hyperparameters_and_the_std_are_carried_over(capsys):
    options = {
        "gamma": 0.9,
        "ent_coef": 0.03,
        "clip_range": 0.1,
        "clip_range_vf": 2.0,
        "n_epochs": 3,
    }
    model = sb3_model(action=WIDE, learning_rate=lambda left: 1e-3 * left, **options)
    assert convert("ppo.epochs=7", model="model") == 0
    assert "Its learning_rate is not a plain number" in capsys.readouterr().out
    ppo = load_config("run/config.yaml").ppo
    assert (ppo.gamma, ppo.entropy_coef, ppo.clip, ppo.value_clip) == (0.9, 0.03, 0.1, 2.0)
    assert (ppo.rollout_steps, ppo.minibatch_size, ppo.total_steps, ppo.epochs) == (16, 8, 16, 7)
    assert not ppo.normalize_rewards
    std = load_policy("run").distribution(VECTOR.sample()).std * torch.tensor([2, 20])
    torch.testing.assert_close(std, model.policy.log_std.exp())


@pytest.mark.parametrize(
    "case",
    ["normalised, then stacked", pytest.param("stacked, then normalised", marks=pytest.mark.soak)],
)
def test_a_converted_run_evaluates_resumes_and_starts_another(case):
    sb3_model(**CASES[case])
    assert convert("--vecnormalize=normalizer.pkl", "ppo.total_steps=1e6") == 0
    before = load_policy("run")
    assert main(["evaluate", "run"]) == 0
    brief = {"ppo.rollout_steps": 8, "ppo.epochs": 1, "eval.every": 0}
    child = PPO(load_config({"env.id": f"{__name__}:Noise", "run.init_from": "run"} | brief))
    assert same_weights(weights(child.policy.normalizer), weights(before.normalizer))
    assert child.config.run.converted_from is None
    child.train(steps=1)
    child.close()
    assert main(["train", "--resume", "run", "ppo.total_steps=160"]) == 0
    after = load_policy("run")
    assert column("run", "schedule_learning_rate") == [0] + [3e-4] * 9
    assert same_weights(weights(after.normalizer), weights(before.normalizer))
    assert not same_weights(weights(after.network.action_head), weights(before.network.action_head))


def refusal(capsys, *words, **options):
    capsys.readouterr()
    assert convert(*words, **options) == 2
    assert not Path("run").exists()
    return capsys.readouterr().err


class OwnExtractor(sb3.common.torch_layers.FlattenExtractor):
    pass


@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_custom_code_is_refused_by_name(capsys):
    class OwnPolicy(sb3.common.policies.ActorCriticPolicy):
        pass

    for name, options in {
        "OwnExtractor": {"policy_kwargs": {"features_extractor_class": OwnExtractor}},
        "OwnPolicy": {"policy": OwnPolicy},
        "Softmin": {"policy_kwargs": {"activation_fn": torch.nn.Softmin}},
    }.items():
        sb3_model(**options)
        assert f"{name}, is custom code" in refusal(capsys)


@pytest.mark.parametrize("name", ["A2C", "DQN", "TRPO", "RecurrentPPO"])
def test_another_algorithm_is_refused_by_name(name, capsys):
    use_spaces(VECTOR, TWO)
    kind = getattr(sb3, name, None) or getattr(contrib, name)
    kind("MlpLstmPolicy" if name == "RecurrentPPO" else "MlpPolicy", Noise()).save("model")
    assert f"a model of {name}," in refusal(capsys)


def test_a_mismatch_with_the_env_names_both_sides(capsys):
    sb3_model(spaces.Box(-1, 1, (6,)), WIDE)
    use_spaces(spaces.Box(-1, 1, (4,)), WIDE)
    assert (
        "is Box(-1.0, 1.0, (4,), float32), but that of model.zip is Box(-1.0, 1.0, (6,)"
        in refusal(capsys)
    )
    use_spaces(VECTOR, WIDE)  # half as large, but with other bounds
    assert "add env.markov_length=2" in refusal(capsys)
    use_spaces(spaces.Box(-1, 1, (6,)), spaces.Box(-1, 1, (2,)))
    assert (
        "action_space is Box(-1.0, 1.0, (2,), float32), but that of model.zip is Box([-1."
        in refusal(capsys)
    )
    use_spaces(spaces.Box(-1, 1, (6,)), WIDE)
    assert "network.policy: is decided by the model" in refusal(capsys, "network.policy=[3]")


def test_a_missing_or_foreign_normalizer_and_missing_masks_are_refused(capsys):
    sb3_model(spaces.Box(-1, 1, (5,)), wrap=normalized)
    Path("normalizer.pkl").rename("other.pkl")
    sb3_model(wrap=normalized, masks=[1, 0])
    assert "Add --vecnormalize" in refusal(capsys)
    assert "other.pkl normalises observations of shape (5,)" in refusal(
        capsys, "--vecnormalize=other.pkl"
    )
    use_spaces(VECTOR, TWO)
    assert "the env gives no masks" in refusal(capsys, "--vecnormalize=normalizer.pkl")


def test_a_model_with_only_scaled_rewards_can_do_without_its_normalizer(capsys):
    model = sb3_model(action=WIDE, wrap=lambda env: normalized(env, norm_obs=False))
    assert "ppo.normalize_observations=false will do" in refusal(capsys)
    assert convert("ppo.normalize_observations=false") == 0
    observation = VECTOR.sample()
    expected, _ = model.predict(observation, deterministic=True)
    np.testing.assert_allclose(load_policy("run").act(observation), expected, rtol=1e-5, atol=1e-5)
    assert main(["evaluate", "model.zip"]) == 2
    assert "Make a run of it with ppo convert" in capsys.readouterr().err


def test_masks_that_the_model_never_had_stay_off():
    sb3_model()
    use_spaces(VECTOR, TWO, masks=[1, 0])
    assert convert() == 0
    assert load_policy("run").config.env.action_mask == "none"
    assert make_agent(f"env.id={__name__}:Noise").config.env.action_mask == "method"
