import importlib.util
import re
import shlex
from pathlib import Path

import pytest

import ppo
from ppo.__main__ import main
from ppo.config.section import Section
from tests.harness import ROOT, trained

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(python|yaml|sh)\n(.*?)```", re.S)
BRIEF = ["ppo.total_steps=1", "ppo.epochs=1", "eval.every=1", "eval.test_episodes=1"]
EXTRAS = {"tutorial": "onnxruntime", "export": "onnxruntime", "experiments": "optuna"}


def run_command(line):
    """With one seed and one iteration. Other programs' commands are left out."""
    words = shlex.split(re.sub(r"--seeds \S+", "--seeds 0", line), comments=True)
    if words[:2] == ["python", "-m"] and words[2].startswith("ppo."):
        name = words[2].removeprefix("ppo.")
        extra = {"train": BRIEF, "sweep": ["--trials", "1"]}.get(name, [])
        assert main([name, *words[3:], *extra]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_blocks_run_in_order(page):
    """A block that begins with a file's name is saved under it."""
    if (extra := EXTRAS.get(page.stem)) and not importlib.util.find_spec(extra):
        pytest.skip(f"needs {extra}")
    for folder in "configs", "examples":
        Path(folder).symlink_to(ROOT / folder)
    text = page.read_text(encoding="utf-8")
    if "runs/my-run" in text:
        trained("run.dir=runs/my-run")
    for language, code in BLOCK.findall(text):
        if named := re.match(r"# (\S+\.(py|yaml))\n", code):
            Path(named[1]).write_text(code.replace("total_steps: 3e4", "total_steps: 1"))
        elif language == "yaml":
            Path("block.yaml").write_text(code)
            assert ppo.load_config("block.yaml") != ppo.load_config()
        elif language == "python":
            exec(re.sub(r'"total_steps": [\d_]+', '"total_steps": 1', code), {"__name__": "manual"})
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_command(line)
    assert all('"status": "finished"' in p.read_text() for p in Path().glob("runs/*/run.json"))


def config_keys(section, prefix=""):
    for name, value in section:
        nested = isinstance(value, Section) and not hasattr(value, "decay_type")
        yield from config_keys(value, f"{prefix}{name}.") if nested else [prefix + name]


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
        for key in re.findall(r"`((?:env|network|ppo|eval|run)\.\w+)[`:=]", page.read_text()):
            assert key == "run.json" or any(each.startswith(f"{key}.") for each in keys), (
                page,
                key,
            )


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
                ]
