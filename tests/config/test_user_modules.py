"""Whose code runs when several folders hold a module that a config names."""

import importlib
import os
import runpy
import shutil
import sys
import warnings
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

from ppo import PPO, ConfigError, load_config, load_policy
from ppo.config.loading import config_text, override_saved_config, written_text
from ppo.config.references import import_object
from ppo.envs.making.registry import find_wrappers
from tests.harness import column, read_json, tiny_config, trained

WORLD = """
import ppo
from tests.toy_envs import Counter

PAY = 1

class World(Counter):
    def __init__(self):
        super().__init__(reward=PAY)

class Network(ppo.ActorCritic):
    pay = PAY

class Agent(ppo.PPO):
    network_class = Network
"""


@pytest.fixture(autouse=True)
def new_process(tmp_path):
    """A function that forgets the modules of this test's folders, as a new process would."""
    original_path = list(sys.path)

    def forget():
        sys.path[:] = original_path
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]

    yield forget
    forget()


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def copy_with_pay(source, target, pay):
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    for path in Path(target).rglob("*.py"):
        path.write_text(path.read_text().replace("\nPAY = ", f"\nPAY = {pay}  # "))


@contextmanager
def warns_once(used, unused):
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    (message,) = [str(item.message) for item in caught if "Two folders" in str(item.message)]
    assert f"{os.sep}{used} is used, and not " in message
    assert message.endswith(f"{os.sep}{unused}.")


def pay_of(config):
    return import_object(config.env.id, "env.id", config.python_path)


def saved_in(folder, source, *overrides):
    """The data that a run would save, had it begun in `folder`."""
    with chdir(folder):
        return load_config(source, overrides).model_dump()


def test_a_copy_of_the_project_evaluates_resumes_and_trains_its_own_code(new_process):
    write("a", {"world.py": WORLD})
    with chdir("a"):
        trained("env.id=world:World agent=world:Agent run.dir=run")
    new_process()
    copy_with_pay("a", "b", 2)
    with chdir("b"), warns_once("b/world.py", "a/world.py"):
        assert load_policy("run").network.pay == 2
        assert PPO("run/config.yaml").evaluate().mean_return == 6
        assert PPO.resume("run", ["ppo.total_steps=160"]).train().mean_return == 6
    new_process()
    copy_with_pay("b", "c", 3)
    with chdir("c"), warns_once("c/world.py", "b/world.py"):
        assert PPO.resume("run", ["ppo.total_steps=192"]).train().mean_return == 9
    new_process()
    with chdir("a"), warns_once("a/world.py", "c/world.py"):
        assert load_policy("../c/run").network.pay == 1
    new_process()
    assert load_policy("c/run").network.pay == 3  # from a folder that holds no such module


def test_workers_run_the_copy_too(monkeypatch):
    write("a", {"world.py": WORLD.partition("class Network")[0].replace("import ppo", "")})
    copy_with_pay("a", "b", 2)
    options = "env.id=world:World env.backend=process"
    with chdir("a"):
        saved = tiny_config(options, "env.workers=1 ppo.total_steps=32").model_dump()
    monkeypatch.syspath_prepend(Path("b").resolve())  # as python -m does
    with chdir("b"), warns_once("b/world.py", "a/world.py"):
        run = PPO(saved)
        run.train()
    assert column("b" / run.run_dir, "train_return") == [6]


PAY = "\nPAY = 1\n"
LAYOUTS = {
    "module": ("world", "world.py", {}),
    "package": ("pack", "pack/__init__.py", {}),
    "submodule": ("pack.world", "pack/world.py", {"pack/__init__.py": ""}),
    "namespace": ("space.world", "space/world.py", {}),
    "helper": ("world", "helper.py", {"world.py": "from helper import PAY"}),
    "relative helper": ("pack", "pack/helper.py", {"pack/__init__.py": "from .helper import *"}),
}


@pytest.mark.parametrize("subfolder", ["", "src/"])
@pytest.mark.parametrize(("module", "edited", "others"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_copy_wins_in_every_layout(module, edited, others, subfolder):
    write(f"a/{subfolder}", {edited: PAY, "c.yaml": f"env: {{id: '{module}:PAY'}}", **others})
    saved = saved_in("a", f"{subfolder}c.yaml")
    copy_with_pay("a", "b", 2)
    with chdir("b"), warns_once(f"b/{subfolder}{edited}", f"a/{subfolder}{edited}"):
        assert pay_of(load_config(saved)) == 2


def test_a_run_that_has_no_working_dir_also_takes_the_copy():
    write("a", {"world.py": PAY})
    copy_with_pay("a", "b", 2)
    saved = {"env": {"id": "world:PAY"}, "python_path": [str(Path("a").resolve())]}
    with chdir("b"), warns_once("b/world.py", "a/world.py"):
        assert pay_of(load_config(saved)) == 2


@pytest.mark.parametrize(
    "key", ["env.wrappers=['world:pay']", "env.wrappers=[world.pay]", "eval.env.id=world:pay"]
)
def test_wrappers_and_the_evaluation_env_come_from_the_copy(key):
    write("a", {"world.py": PAY + "def pay(): return PAY"})
    saved = saved_in("a", None, key)
    copy_with_pay("a", "b", 2)
    with chdir("b"), warns_once("b/world.py", "a/world.py"):
        config = load_config(saved)
        found = find_wrappers(config) or [import_object("world:pay", "", config.python_path)]
    assert found[0]() == 2


def test_an_unchanged_copy_needs_no_warning_and_shares_a_process_with_the_original():
    write("a", {"world.py": PAY, "unused.py": "1"})
    first = load_config(saved_in("a", None, "env.id=world:PAY"))
    write("b", {"world.py": PAY, "unused.py": "2"})
    with chdir("b"):
        second = load_config(first.model_dump())
    assert (pay_of(second), pay_of(first)) == (1, 1)
    assert Path(sys.modules["world"].__file__).parent.name == "b"


def test_an_override_chooses_the_folder():
    write("a", {"world.py": PAY})
    saved = saved_in("a", None, "env.id=world:PAY")
    copy_with_pay("a", "b", 2)
    with chdir("b"), warns_once("a/world.py", "b/world.py"):
        assert pay_of(override_saved_config(load_config(saved), ["python_path=[../a]"])) == 1


@pytest.mark.parametrize(
    "reopen",
    [
        lambda config: config,
        lambda config: load_config(config, ["ppo.epochs=1"]),
        lambda config: load_config(config.model_dump()),
        lambda config: load_config("run/whole.yaml"),
        lambda config: load_config("run/seed.yaml"),
    ],
    ids=["new", "sweep", "checkpoint", "config.yaml", "seeds"],
)
def test_a_module_beside_the_config_stays_ahead_of_the_working_folders(reopen):
    write("project", {"world.py": PAY, "c.yaml": "env: {id: 'world:PAY'}"})
    write(".", {"world.py": "PAY = 2"})
    config = load_config("project/c.yaml")
    write("run", {"whole.yaml": config_text(config), "seed.yaml": written_text(config)})
    with warns_once("project/world.py", f"{Path.cwd().name}/world.py"):
        assert pay_of(reopen(config)) == 1


def test_a_copied_script_resumes_with_its_own_code_and_says_so_in_the_run(new_process):
    script = """
if __name__ == "__main__":
    from tests.harness import trained

    if PAY == 1:
        trained("run.dir=run", cls=Agent, env=World)
    else:
        Agent.resume("run", ["ppo.total_steps=160"]).train()
"""
    write("a", {"world.py": WORLD + script})
    runpy.run_path("a/world.py", run_name="__main__")
    new_process()
    copy_with_pay("a", "b", 2)
    with warns_once("b/world.py", "a/world.py"):
        runpy.run_path("b/world.py", run_name="__main__")
    assert read_json("run")["final"]["mean_return"] == 6
    new_process()
    assert load_policy("run").network.pay == 2


@pytest.mark.parametrize(
    ("second", "files", "clash"),
    [
        ("world", {"world.py": "PAY = 2"}, "world"),
        ("other", {"other.py": "from helper import PAY", "helper.py": "PAY = 2"}, "helper"),
    ],
)
def test_a_second_run_is_refused_the_first_ones_module(second, files, clash):
    write("a", {"world.py": "from helper import PAY", "helper.py": PAY})
    write("b", files)
    first = load_config(saved_in("a", None, "env.id=world:PAY"))
    assert pay_of(first) == 1
    path = list(sys.path)
    with pytest.raises(ConfigError, match=rf"env\.id: .*b/{clash}\.py, but .*a/{clash}\.py"):
        pay_of(load_config(saved_in("b", None, f"env.id={second}:PAY")))
    assert (sys.path, pay_of(first)) == (path, 1)


def test_a_run_whose_module_is_lost_or_installed_is_refused_another_runs():
    write("a", {"world.py": PAY})
    assert pay_of(load_config(saved_in("a", None, "env.id=world:PAY"))) == 1
    with pytest.raises(ConfigError, match=r"its own is not in .*gone, but .*a/world\.py"):
        pay_of(load_config(None, ["env.id=world:PAY", "python_path=[gone]"]))
    write("installed", {"world.py": "PAY = 2"})
    sys.path.append(str(Path("installed").resolve()))
    with pytest.raises(ConfigError, match=r"its own is .*installed/world\.py"):
        pay_of(load_config(None, ["env.id=world:PAY"]))


def test_a_module_that_the_program_has_imported_stays_and_workers_get_it_too(monkeypatch):
    write("a", {"world.py": PAY})
    copy_with_pay("a", "b", 2)
    monkeypatch.syspath_prepend(Path("b").resolve())
    importlib.import_module("world")
    config = load_config(saved_in("a", None, "env.id=world:PAY"))
    with warns_once("b/world.py", "a/world.py"):
        assert (pay_of(config), pay_of(config)) == (2, 2)
    assert Path(sys.path[0]).name == "b"
