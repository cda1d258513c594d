import re
from pathlib import Path

import pytest

import ppo
from ppo.config.section import Section
from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_blocks_run(code):
    exec(re.sub(r'"total_steps": [\d_]+', '"total_steps": 1', code), {"__name__": "manual"})
    finished = [
        '"status": "finished"' in each.read_text() for each in Path().glob("runs/*/run.json")
    ]
    assert finished == [True] * (code.count(".train()") - code.count(".resume("))


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_blocks_load(text):
    Path("block.yaml").write_text(text)
    assert ppo.load_config("block.yaml") != ppo.load_config()


def test_every_public_name_imports_and_is_on_the_api_page():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in ppo.__all__ if not re.search(rf"`{name}\b", page)] == []
    assert all(getattr(ppo, name) is not None for name in ppo.__all__)


def test_the_config_page_lists_exactly_the_keys():
    def keys(section, prefix):
        for name, value in section:
            nested = isinstance(value, Section) and not hasattr(value, "decay_type")
            yield from keys(value, f"{prefix}{name}.") if nested else [prefix + name]

    listed = re.findall(r"^\| `([\w.]+)`", (ROOT / "docs/config.md").read_text(), re.M)
    assert sorted(listed) == sorted(["extends", *keys(ppo.load_config(), "")])


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [each.lower().replace(" ", "-") for each in headings]
