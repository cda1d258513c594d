"""Reading SB3's files needs no SB3, and runs nothing that they hold."""

import base64
import json
import os
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ppo import ConfigError
from ppo.importing import sb3_files
from ppo.importing.pickles import as_array, read_pickle
from ppo.importing.sb3_files import read_model, read_normalizer
from tests.harness import python

MODEL = Path(__file__).parent / "old_models/2.4.1/box.zip"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def rewritten(**members):
    with (
        zipfile.ZipFile(MODEL) as old,
        zipfile.ZipFile("model.zip", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, members.get(name.replace(".", "_"), old.read(name)))
    return Path("model.zip")


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_plain_data_and_arrays_are_read_as_pickle_would(protocol):
    arrays = [
        np.arange(6.0).reshape(2, 3).T,
        np.array([1, 2], ">i4"),
        np.float32(2.5),
        np.array([True]),
    ]
    shared = [1, -(2**70), 0.5, "é", b"x", None, True, (), (1, 2, 3, 4)]
    read = read_pickle(pickle.dumps({"arrays": arrays, "a": shared, "b": shared}, protocol))
    assert read["a"] == read["b"] == shared
    for found, expected in zip(map(as_array, read["arrays"]), arrays, strict=True):
        assert np.array_equal(found, expected)


def test_code_in_a_pickle_is_not_run():
    code = pickle.dumps(MakesAFolder())
    Path("code.pkl").write_bytes(code)
    with zipfile.ZipFile(MODEL) as archive:
        data = json.loads(archive.read("data"))
    data["action_space"][":serialized:"] = base64.b64encode(code).decode()
    with pytest.raises(ConfigError, match="a space of the class mkdir"):
        read_model(rewritten(data=json.dumps(data)))
    with pytest.raises(ConfigError, match="is damaged"):
        read_model(rewritten(policy_pth=pickle.dumps(MakesAFolder(), 2)))
    with pytest.raises(ConfigError, match="not a VecNormalize file"):
        read_normalizer(Path("code.pkl"))
    assert not Path("made").exists()


def test_damage_anywhere_is_refused_or_harmless():
    generator, refused = random.Random(0), 0
    for source, read in (MODEL, read_model), (MODEL.with_suffix(".pkl"), read_normalizer):
        for _ in range(40):
            content = bytearray(source.read_bytes())
            place = generator.randrange(len(content))
            content[place : place + generator.choice([1, 9, 10**6])] = generator.randbytes(1)
            Path("damaged").write_bytes(content)
            try:
                read(Path("damaged"))
            except ConfigError:
                refused += 1
    assert refused > 50


def test_a_file_that_expands_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(sb3_files, "MOST_BYTES", 2**20)
    with pytest.raises(ConfigError, match=r"policy.pth takes 3 MiB, and the limit is 1"):
        read_model(rewritten(policy_pth=bytes(3 * 2**20)))


def test_the_command_imports_no_sb3():
    Path("toy.py").write_text(
        "import gymnasium\n"
        "class Toy(gymnasium.Env):\n"
        "    observation_space = gymnasium.spaces.Box(-50, 50, (3,))\n"
        "    action_space = gymnasium.spaces.Box(-1, 3, (2,))\n"
        "    def reset(self, **_): return [1, 2, 3], {}\n"
    )
    Path("stable_baselines3.py").write_text("raise SystemExit('imported')")
    words = [MODEL, "env.id=toy:Toy", "eval.every=0", "--vecnormalize", MODEL.with_suffix(".pkl")]
    done = python("-m", "ppo.convert", *words, "-o", "run")
    assert done.returncode == 0, done.stderr
    assert Path("run/checkpoints/last.pt").exists()
