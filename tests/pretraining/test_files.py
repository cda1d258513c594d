import warnings
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ppo import ConfigError, PPOWarning, load_config
from ppo.pretraining import npz_format
from ppo.pretraining.demonstrations import load_demonstrations
from tests.harness import make_agent
from tests.mixed_envs import Sampler

pytestmark = pytest.mark.filterwarnings("ignore:The observations of pretrain.data never change")
PENDULUM = {"observations": np.zeros((5, 3)), "actions": np.zeros((5, 1))}
CARTPOLE = {"observations": np.zeros((5, 4)), "actions": np.zeros(5)}


def with_row(array, row, value):
    changed = array.copy()
    changed[row] = value
    return changed


def loaded(*overrides, **arguments):
    agent = make_agent("pretrain.data=demos.npz", *overrides, **arguments)
    agent.close()
    return load_demonstrations(agent.policy)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (
            PENDULUM | {"observations": np.zeros((5, 4))},
            r"observations has shape \(5, 4\), but a row of .* has shape \(3,\)",
        ),
        (
            PENDULUM | {"observations": np.zeros((6, 3))},
            r"observations has shape \(6, 3\), but there are 5 steps",
        ),
        (
            PENDULUM | {"observations": with_row(np.zeros((5, 3)), 3, np.nan)},
            "observations, row 3, holds nan",
        ),
        (
            PENDULUM | {"actions": with_row(np.zeros(5), 2, 2.5)},
            "actions, row 2, holds 2.5, which is outside",
        ),
        (PENDULUM | {"terminated": [0, 0, 0, 0, 2]}, "terminated, row 4, holds 2"),
        (PENDULUM | {"actions": np.array([{}] * 5)}, "actions holds Python objects"),
        (PENDULUM | {"actions": np.array(["1"] * 5)}, "actions holds <U1"),
        (PENDULUM | {"obs": np.zeros((5, 3))}, "holds observations twice"),
        (PENDULUM | {"actions": np.zeros((0, 1))}, "actions has no rows"),
        (
            {"states": np.zeros(5), "actions": np.zeros(5)},
            "no array named observations. Its arrays: states, actions",
        ),
        (
            CARTPOLE | {"actions": [0, 1, 2, 0, 0]},
            r"actions, row 2, holds 2, which is outside Discrete\(2\)",
        ),
        (
            CARTPOLE | {"actions": [0, 0.5, 0, 0, 0]},
            "actions, row 1, holds 0.5, but .* whole numbers",
        ),
    ],
)
def test_a_fault_names_the_array_and_the_row_before_a_run_begins(steps, message):
    np.savez("demos.npz", **steps)
    is_cartpole = steps.get("observations") is CARTPOLE["observations"]
    with pytest.raises(ConfigError, match=f"pretrain.data: .*demos.npz: .*{message}"):
        loaded("" if is_cartpole else "env.id=Pendulum-v1")
    assert not Path("runs").exists()


def test_a_missing_damaged_or_huge_file_is_refused(monkeypatch):
    with pytest.raises(ConfigError, match="cannot be read: No such file"):
        loaded()
    np.savez_compressed("demos.npz", observations=np.zeros((10**5, 4)), actions=np.zeros(10**5))
    with monkeypatch.context() as patch:
        patch.setattr(npz_format, "usable_memory", lambda: 9 * 10**6)
        with pytest.raises(ConfigError, match="when unpacked, and the limit is 40%"):
            loaded()
    Path("demos.npz").write_bytes(Path("demos.npz").read_bytes()[:-50])
    with pytest.raises(ConfigError, match="is damaged"):
        loaded()


def test_observations_from_a_reused_array_get_a_warning():
    np.savez("demos.npz", **CARTPOLE)
    with pytest.warns(PPOWarning, match="never change. If the env reuses one array"):
        loaded()


def test_loose_types_and_other_libraries_names_have_one_reading():
    np.savez(
        "demos.npz",
        obs=np.ones((4, 1, 3), int),
        actions=np.float16([-2, 0, 1, 2]),
        terminals=[0.0, 1.0, 0.0, 0.0],
        dones=[True, False, False, False],
        infos=np.array([{}] * 4),
    )
    data = loaded("env.id=Pendulum-v1")
    assert data.actions.tolist() == [[-1], [0], [0.5], [1]]
    assert data.episodes == [range(1), range(1, 2), range(2, 4)]


def test_images_stay_bytes_and_each_is_kept_once():
    np.savez("demos.npz", observations=np.ones((9, 8, 8, 3)), actions=[0] * 9, truncated=[0] * 9)
    space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    with warnings.catch_warnings(action="ignore"):  # that the bytes are small
        data = loaded("env.markov_length=4 env.grayscale=true", env=lambda: Sampler(space))
    assert data.frames.untyped_storage().nbytes() == 9 * 8 * 8


def test_a_budget_of_0_needs_demonstrations_and_a_file_lies_beside_its_config():
    with pytest.raises(ConfigError, match=r"ppo.total_steps: .*unless there is pretrain.data"):
        load_config({"ppo.total_steps": 0})
    Path("project").mkdir()
    Path("project/x.yaml").write_text("pretrain: {data: demos.npz}")
    assert load_config("project/x.yaml").pretrain.data == str(Path("project/demos.npz").resolve())


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_a_minari_dataset_is_read_by_its_id_or_its_folder(monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    space = spaces.Dict(x=spaces.Box(0, 9, (1,)), pair=spaces.Tuple([spaces.Discrete(9)] * 2))
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations={"x": np.float32(steps)[:, None], "pair": (np.array(steps),) * 2},
            actions=np.array(steps[:-1]) % 2,
            rewards=[0.0] * len(steps[1:]),
            terminations=[False] * len(steps[1:]),
            truncations=[False] * len(steps[1:]),
        )
        for steps in ([1, 2, 3], [4, 5, 6, 7])
    ]
    spaces_ = {"observation_space": space, "action_space": spaces.Discrete(2)}
    minari.create_dataset_from_buffers("toy/count-v0", episodes, **spaces_)
    for source in "toy/count-v0", "minari/toy/count-v0":
        data = loaded(f"pretrain.data={source}", env=lambda: Sampler(space))
        assert data.frames["x"][:, 0].tolist() == data.frames["pair.1"].tolist() == [1, 2, 4, 5, 6]
        assert data.actions.tolist() == [1, 0, 0, 1, 0]
        assert data.episodes == [range(2), range(2, 5)]
    with pytest.raises(ConfigError, match="minari download toy/other-v0"):
        loaded("pretrain.data=toy/other-v0")
