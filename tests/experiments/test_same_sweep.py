"""A sweep goes on only with the inputs that its trials were ranked on."""

import shutil
from pathlib import Path

import pytest

from ppo import ConfigError
from ppo.config.loading import written_text
from ppo.experiments.sweep_file import load_sweep

optuna = pytest.importorskip("optuna")
from ppo.experiments.same_sweep import keep_defaults, require_same_sweep  # noqa: E402

FILES = {
    "env.tasks.embeddings": "e.npy",
    "env.tasks.labels": "labels.csv",
    "network.vocabulary": "words.txt",
    "run.init_from": "parent.pt",
}


def sweep(folder="here", extra="", space="ppo.gamma: [0.9]"):
    files = "".join(f" {key}: {folder}/{name}\n" for key, name in FILES.items())
    text = f"overrides:\n env.id: CartPole-v1\n{files} {extra}\nspace:\n {space}"
    Path("s.yaml").write_text(text)
    return load_sweep(Path("s.yaml"), {})


@pytest.fixture
def study():
    Path("here").mkdir()
    for name in FILES.values():
        Path("here", name).write_text(name)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study()


def begin(study, begun):
    require_same_sweep(study, begun)
    study.tell(study.ask(), 1.0)


@pytest.mark.parametrize(
    "setting", ["held_out: 0.5", "variable_target: true", "single_embedding: true", "width: 2"]
)
def test_other_task_settings_are_refused(study, setting):
    begin(study, sweep())
    with pytest.raises(ConfigError, match=rf"\(env\.tasks\.{setting.partition(':')[0]}\)"):
        require_same_sweep(study, sweep(extra=f"env.tasks.{setting}"))
    require_same_sweep(study, sweep())


@pytest.mark.parametrize("key", FILES)
def test_files_may_move_but_not_change(study, key):
    begin(study, sweep())
    shutil.move("here", "there")
    require_same_sweep(study, sweep("there"))
    Path("there", FILES[key]).write_text("other")
    with pytest.raises(ConfigError, match=rf"other content in its files \({key}\)"):
        require_same_sweep(study, sweep("there"))


def test_a_file_among_the_choices_may_change_only_while_no_trial_is_ranked(study):
    choices = sweep(space="env.tasks.labels: [a.csv, b.csv]")
    require_same_sweep(study, choices)
    Path("b.csv").write_text("mended")
    begin(study, choices)
    Path("b.csv").write_text("other")
    with pytest.raises(ConfigError, match=r"space\.env\.tasks\.labels\.1"):
        require_same_sweep(study, choices)


def test_a_study_that_stores_no_inputs_is_held_to_its_first_trial(study):
    begun = sweep(extra="env.tasks.held_out: 0.5", space="env.tasks.width: [2]")
    study.tell(study.ask(), 1.0)
    Path("runs/s/trial-0").mkdir(parents=True)
    config = begun.config_with({"env.tasks.width": 2})
    Path("runs/s/trial-0/config.yaml").write_text(written_text(config))
    with pytest.raises(ConfigError, match=r"\(env\.tasks\.held_out\)"):
        require_same_sweep(study, sweep(space="env.tasks.width: [2]"))
    shutil.move("here", "there")
    require_same_sweep(study, sweep("there", "env.tasks.held_out: 0.5", "env.tasks.width: [2]"))
    assert study.user_attrs["inputs"]["env.tasks.held_out"] == 0.5


@pytest.mark.parametrize(("stores_them", "defaults"), [(True, 2), (False, 1)])
def test_a_sweep_keeps_the_defaults_that_it_began_with(study, stores_them, defaults):
    if stores_them:
        keep_defaults(study, sweep())
    begin(study, sweep())
    for extra in "", f"ppo.defaults: {defaults}":
        again = sweep(extra=extra)
        require_same_sweep(study, again)
        keep_defaults(study, again)
        assert again.config_with({"ppo.gamma": 0.9}).ppo.defaults == defaults
    with pytest.raises(ConfigError, match=r"another config \(ppo\.defaults\)"):
        keep_defaults(study, sweep(extra=f"ppo.defaults: {3 - defaults}"))
