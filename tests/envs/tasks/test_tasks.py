import copy
from pathlib import Path

import numpy as np
import pytest

from ppo import PPO, ConfigError, PPOWarning, load_config
from ppo.envs.tasks import tasks
from tests.envs.worker_envs import Told
from tests.harness import ROOT, make_agent, same_weights, trained
from tests.toy_envs import Counter

pytestmark = pytest.mark.usefixtures("warm_processes")

TARGETS = np.arange(12) % 3
X = np.float32([[row, 100 * target] for row, target in enumerate(TARGETS)])
NPY = "env.tasks.embeddings=x.npy env.tasks.labels=labels.csv eval.episodes=3"


@pytest.fixture(autouse=True)
def files(_empty_folder):
    np.save("x.npy", X)
    np.savez("whole.npz", X=np.asfortranarray(X), other=[1])
    np.savez_compressed("packed.npz", X=X.astype(np.float16))
    np.savez("each.npz", **{str(target): X[target == TARGETS] for target in (2, 0, 1)})
    X.tofile("raw.bin")
    rows = [f"{target},{row % 2}\n" for row, target in enumerate(TARGETS)]
    Path("labels.csv").write_text("target,coin\n" + "".join(rows))


def envs_of(*overrides, evaluating=False):
    agent = make_agent(NPY, "env.num_envs=4", *overrides, env=Told)
    return (agent.evaluator.open(4) if evaluating else agent.collector.envs).envs


def rows_of(*overrides, **options):
    return [env.prompts[:, 0].tolist() for env in envs_of(*overrides, **options)]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    "file", ["x.npy", "whole.npz", "packed.npz", "each.npz", "raw.bin env.tasks.width=2"]
)
def test_env_i_gets_the_rows_of_target_seed_plus_i(file, large, monkeypatch):
    monkeypatch.setattr(tasks, "LARGE", 0 if large else 10**6)
    for index, env in enumerate(envs_of(f"env.tasks.embeddings={file} run.seed=5")):
        rows = (5 + index) % 3 == TARGETS
        assert (env.prompts.dtype, env.prompts.shape) == (np.float32, (4, 2))
        assert (np.asarray(env.prompts) == X[rows]).all()
        assert (2 * env.prompts)[-1].tolist() == (2 * env.prompts[3]).tolist()
        assert env.labels["target"].tolist() == TARGETS[rows].tolist()
        assert env.labels["coin"].tolist() == (np.flatnonzero(rows) % 2).tolist()
        assert isinstance(env.prompts, np.ndarray) != large


@pytest.mark.parametrize("name", ["x.npy", "whole.npz", "raw.bin"])
def test_a_large_file_is_mapped_and_never_copied(name, monkeypatch):
    monkeypatch.setattr(tasks, "LARGE", 0)
    env = envs_of(f"env.tasks.embeddings={name} env.tasks.width=2")[0]
    prompts = copy.deepcopy(env.prompts)
    content = Path(name).read_bytes().replace(np.float32(9).tobytes(), np.float32(-1).tobytes())
    with open(name, "r+b") as file:
        file.write(content)
    assert prompts[:, 0].tolist() == [0, 3, 6, -1]


def test_all_rows_or_one_per_target_and_arrays_that_need_no_labels():
    assert rows_of("env.tasks.variable_target=true") == [list(range(12))] * 4
    assert rows_of("env.tasks.single_embedding=true") == [[0], [1], [2], [0]]
    assert rows_of("env.tasks={embeddings: each.npz, labels: null}")[1] == [1, 4, 7, 10]


def test_held_out_rows_serve_evaluation_alone_and_evenly():
    training = rows_of("env.tasks.held_out=0.25")[:3]
    testing = rows_of("env.tasks.held_out=0.25", evaluating=True)
    assert [len(rows) for rows in training + testing] == [3] * 3 + [1] * 6
    assert sorted(np.concatenate(training + testing[:3])) == list(range(12))
    assert rows_of("env.tasks.held_out=0.25 run.seed=3", evaluating=True) == testing


def test_workers_get_their_own_targets():
    options = f"{NPY} env.num_envs=3 env.id={Told.__module__}:Told"
    here, in_workers = trained(options), trained(options, "env.backend=process env.workers=2")
    assert same_weights(here.policy.state_dict(), in_workers.policy.state_dict())


@pytest.mark.parametrize(
    ("overrides", "labels", "message"),
    [
        ("", "target\n0\n1\n", r"labels\.csv has 2 rows, but .*x\.npy has 12"),
        ("env.tasks.embeddings=each.npz", "target\n0\n1\n2\n", "1 rows for target 2, but .* has 4"),
        ("env.tasks.embeddings=each.npz", "target\na\n", r"one for each of the targets \['a'\]"),
        ("env.tasks={embeddings: raw.bin, width: 5}", None, "4 rows of 5 .* and 16 bytes more"),
        ("env.tasks.embeddings=raw.bin", None, r"env\.tasks\.width: .* give its rows' width"),
        ("env.tasks.width=3", None, "has rows of 2 numbers, not 3"),
        ("env.tasks.embeddings=gone.npy", None, r"cannot read .*gone\.npy: No such file"),
        ("env.tasks.labels=null", None, r"env\.tasks\.labels: this key is required"),
        ("env.tasks.embeddings=null", None, r"env\.tasks\.embeddings: this key is required"),
        ("", "goal,coin\n0,1\n", "no column named target. It begins: 'goal,coin'"),
        ("", "target,coin\n0,1\n,1\n", r"labels\.csv:3 has no target"),
        ("", "target,say\n0,go, now\n", r"labels\.csv:2 has 3 cells under 2 headings"),
        ("", "target,Target\n", "two columns named target"),
        ("env.tasks.held_out=0.5", "target\n" + "0\n" * 11 + "1\n", "target 1 has one row"),
        ("env.kwargs.prompts=1", None, r"env\.kwargs\.prompts: env\.tasks sets this"),
    ],
)
def test_bad_files(overrides, labels, message):
    if labels is not None:
        Path("labels.csv").write_text(labels)
    with pytest.raises(ConfigError, match=message):
        envs_of(overrides)


def test_an_env_that_takes_no_prompts_and_too_few_envs():
    with pytest.raises(ConfigError, match="unexpected keyword argument 'prompts'"):
        make_agent(NPY, "env.num_envs=3")
    with pytest.warns(PPOWarning, match="with 2 envs some are never trained on"):
        make_agent(NPY, env=Told)


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ("eval.episodes=2", "eval.episodes"),
        ("eval.episodes=2 eval.every=64 eval.test_episodes=3", "eval.episodes"),
        ("eval.test_episodes=2", "eval.test_episodes"),
    ],
)
def test_too_few_episodes_to_score_every_target(overrides, key):
    with pytest.warns(PPOWarning, match=f"3 targets, so with {key}=2 some are never") as caught:
        envs_of(overrides)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("overrides", "targets"),
    [
        ("eval.episodes=2 eval.test_episodes=3", [0, 1, 2]),
        ("eval.episodes=6 env.num_envs=3", [0, 0, 1, 1, 2, 2]),
        ("eval.episodes=2 env.tasks.variable_target=true", [0, 0]),
    ],
)
def test_enough_episodes_score_the_targets_evenly_without_a_warning(overrides, targets):
    def pays_its_target(prompts, labels):
        return Counter(length=1, reward=labels["target"][0])

    agent = make_agent(NPY, "env.num_envs=4", overrides, env=pays_its_target)
    assert sorted(agent.evaluate().returns) == targets


def test_a_files_content_decides_its_format():
    Path("x.npy").rename("x.bin")
    assert rows_of("env.tasks={embeddings: x.bin, width: 2}")[1] == [1, 4, 7, 10]


@pytest.mark.parametrize(
    "budget",
    [
        ["ppo.total_steps=26_000", "ppo.learning_rate=3e-3", "ppo.rollout_steps=32"],
        pytest.param(["ppo.total_steps=80_000"], marks=pytest.mark.soak),
    ],
)
def test_the_example_finds_its_files_and_begins_to_follow_unseen_sentences(budget):
    short = [*budget, "eval.every=0", "eval.test_episodes=200", "env.workers=1"]
    agent = PPO(load_config(ROOT / "examples/prompted_grid/config.yaml", short))
    assert agent.train().success_rate > 0.35  # without the sentence, at most 1 in 8 on average


@pytest.mark.parametrize("backend", ["sync", "process"])
def test_targets_that_differ_only_as_text_reach_their_envs_and_a_total_does_not(backend):
    def pays_its_targets_length(prompts, labels):
        return Counter(length=1, reward=len(labels["target"][0]) + prompts[0, 0])

    np.savez("named.npz", **{"1.10": [[20.0]], "1.1": [[10.0]]})
    Path("labels.csv").write_text("target\n1.1\n1.10\nTotal\n")
    options = f"env.tasks.embeddings=named.npz eval.episodes=2 env.backend={backend} env.workers=1"
    with pytest.warns(PPOWarning, match="would be the target|is left out"):
        result = make_agent(NPY, options, env=pays_its_targets_length).train()
    assert sorted(result.returns) == [13, 24]
