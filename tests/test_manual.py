import importlib.util
import re
import shlex
from pathlib import Path

import pytest

import ppo
from ppo.__main__ import main
from ppo.config.section import Section
from tests.harness import ROOT, read_json, trained

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(python|yaml|sh)\n(.*?)```", re.S)
BRIEF = ["ppo.total_steps=1", "ppo.epochs=1", "eval.every=1"]
BRIEF += ["eval.episodes=1", "eval.test_episodes=1"]
EXTRAS = {"tutorial": "onnxruntime", "export": "onnxruntime", "experiments": "optuna"}
EXTRAS |= {"migrating": "stable_baselines3", "agents": "pettingzoo"}


def commands_in(code):
    """List the lines of a shell block that run ppo. Other programs' commands are left out."""
    lines = code.replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("python -m ppo.")]


def runnable_blocks(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for language, code in blocks if language != "sh" or commands_in(code)]


def run_command(line):
    """Run one of the manual's commands, with one seed and one iteration."""
    words = shlex.split(re.sub(r"--seeds \S+", "--seeds 0", line), comments=True)
    name = words[2].removeprefix("ppo.")
    extra = {"train": BRIEF, "sweep": ["--trials", "1"]}.get(name, [])
    if "pretrain.data" in line:
        extra = [*extra, "pretrain.epochs=1"]
    assert main([name, *words[3:], *extra]) == 0, line


def run_block(language, code):
    """Run a block for one iteration, or save it if it begins with a file's name."""
    if named := re.match(r"# (\S+\.(py|yaml))\n", code):
        Path(named[1]).write_text(code.replace("total_steps: 3e4", "total_steps: 1"))
    elif language == "yaml":
        Path("block.yaml").write_text(code)
        assert ppo.load_config("block.yaml") != ppo.load_config()
    elif language == "python":
        exec(re.sub(r'"total_steps": [\d_]+', '"total_steps": 1', code), {"__name__": "manual"})
    else:
        for line in commands_in(code):
            run_command(line)


@pytest.mark.filterwarnings("ignore:.*never scored")  # BRIEF plays one test episode
@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES)), ids=lambda page: page.stem)
def test_a_pages_blocks_run_in_order(page, request):
    if (extra := EXTRAS.get(page.stem)) and not importlib.util.find_spec(extra):
        pytest.skip(f"needs {extra}")
    for folder in "configs", "examples":
        Path(folder).symlink_to(ROOT / folder)
    blocks = runnable_blocks(page)
    all_code = "".join(code for _, code in blocks)
    if "runs/my-run" in all_code:
        trained("run.dir=runs/my-run")
    if "--seeds" in all_code:
        request.getfixturevalue("warm_processes")
    for language, code in blocks:
        run_block(language, code)
    if re.search(r"-m ppo\.(train|sweep)|\.train\(\)", all_code):
        statuses = {read_json(path.parent)["status"] for path in Path("runs").rglob("run.json")}
        assert statuses == {"finished"}


def test_the_blocks_of_the_first_pages_are_found():
    for page in "README.md", "docs/tutorial.md":
        assert {language for language, _ in runnable_blocks(ROOT / page)} >= {"python", "sh"}


def config_keys(section, prefix=""):
    for name, value in section:
        if isinstance(value, Section) and not hasattr(value, "decay_type"):
            yield from config_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_every_public_name_imports_and_is_on_the_api_page():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in ppo.__all__ if not re.search(rf"`{name}\b", page)] == []
    assert all(getattr(ppo, name) is not None for name in ppo.__all__)


def test_the_config_page_lists_exactly_the_keys():
    listed = re.findall(r"^\| `([\w.]+)`", (ROOT / "docs/config.md").read_text(), re.M)
    assert sorted(listed) == sorted(["extends", *config_keys(ppo.load_config())])


def test_every_key_that_a_page_names_exists():
    keys = [f"{key}." for key in config_keys(ppo.load_config())]
    for page in PAGES:
        for key in re.findall(
            r"`((?:env|network|ppo|pretrain|handover|eval|run)\.\w+)[`:=]", page.read_text()
        ):
            exists = any(known.startswith(f"{key}.") for known in keys)
            assert exists or key == "run.json", f"{page.name} names {key}"


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                titles = [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
                anchors = [title.replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
