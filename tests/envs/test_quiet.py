"""What `env.quiet` lets through, seen on the real stdout and stderr of another process."""

import pytest

from ppo import PPOWarning
from tests.harness import make_agent, python
from tests.toy_envs import Counter

SCRIPT = """
import contextlib, ctypes, os, sys, warnings
from pathlib import Path
import numpy as np
from ppo import ConfigError, Vocabulary
from tests.harness import make_agent, trained
from tests.toy_envs import Counter

class Noisy(Counter):
    def __init__(self, prompts=None, labels=None):
        print("noise: built")
        warnings.warn("noise: warning")
        self.words = Vocabulary()
        self.words["building"]
        super().__init__()
    def observe(self):
        print("noise: python")
        os.write(2, b"noise: descriptor")
        ctypes.CDLL(None).puts(b"noise: c")
        self.words["stepping" if self.t else "resetting"]
        return super().observe()
    def close(self):
        print("noise: closed")

@contextlib.contextmanager
def case(name):
    for stream in sys.stdout, sys.stderr:
        print(f"CASE {name}", file=stream, flush=True)
    with warnings.catch_warnings(action="default"):  # as if none had been shown yet
        yield

np.save("x.npy", np.ones((3, 2)))
Path("labels.csv").write_text("target,coin\\na,0\\nb,1\\nc,oops\\n")
TASKS = "env.quiet=true env.tasks={embeddings: x.npy, labels: labels.csv}"

with case("sync"):
    trained(TASKS, "run.verbose=true env.step_timeout=99", env=Noisy)
with case("process"):
    agent = make_agent(TASKS, "env.backend=process env.workers=2", env=Noisy)
    agent.collect()
    agent.close()
with case("failure"), contextlib.suppress(ConfigError):
    make_agent(TASKS, env=Counter)
with case("loud"):
    trained(env=Noisy)
"""
OF_TASKS = ["'oops' in the column coin", "some are never trained on", "some are never scored"]
OF_THE_ENV = ["The token 'building'", "The token 'resetting'", "The token 'stepping'"]


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """Each case's stdout and stderr."""
    done = python("-c", SCRIPT, cwd=tmp_path_factory.mktemp("quiet"))
    assert done.returncode == 0, done.stderr
    out, err = (
        dict(part.split("\n", 1) for part in text.split("CASE ")[1:])
        for text in (done.stdout, done.stderr)
    )
    return {case: (out[case], err[case]) for case in out}


def test_the_envs_python_and_c_output_alone_is_discarded(printed):
    assert "Final score" in printed["sync"][0]
    assert "noise" not in "".join([*printed["sync"], *printed["process"]])
    for kind in "built", "warning", "python", "descriptor", "c", "closed":
        assert f"noise: {kind}" in "".join(printed["loud"])


@pytest.mark.parametrize(
    ("case", "warnings"),
    [
        ("sync", [*OF_TASKS, *OF_THE_ENV, "env.step_timeout has no effect"]),
        ("process", [*OF_TASKS, *OF_THE_ENV]),
        ("failure", OF_TASKS),
    ],
)
def test_our_own_warnings_reach_stderr(printed, case, warnings):
    assert [text for text in warnings if text not in printed[case][1]] == []


def test_workers_do_not_repeat_the_warnings_about_task_files(printed):
    assert printed["process"][1].count(OF_TASKS[0]) == 1


def test_warning_filters_still_apply():
    with pytest.raises(PPOWarning, match="has no effect"):  # the tests make it an error
        make_agent("env.quiet=true env.step_timeout=99", env=Counter)


def test_the_envs_of_a_quiet_backend_can_be_reached():
    envs = make_agent("env.quiet=true", env=Counter).collector.envs
    assert [type(env) for env in envs.envs] == [Counter, Counter]
