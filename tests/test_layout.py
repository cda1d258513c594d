"""The package has the shape that docs/architecture.md describes."""

import ast
import graphlib
import re
from collections import Counter

import pytest

from tests.harness import ROOT

FILES = sorted((ROOT / "ppo").rglob("*.py"))
PAGE = (ROOT / "docs/architecture.md").read_text().partition("## The code")[2].partition("\n## ")[0]
# The page's table is the order of the layers. Those in one row may not import one another.
ROWS = [re.findall(r"`(\w+)", row) for row in re.findall(r"^\| (`.*?) \|", PAGE, re.M)]
LEVELS = {name: level for level, row in enumerate(ROWS) for name in row}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in FILES}


def imports_of(source, package):
    """Our modules that some code imports anywhere: at its top, in a function, or for types."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")[: len(package.split(".")) - node.level + 1]
            base = ".".join([*(parents if node.level else []), *filter(None, [node.module])])
            for alias in node.names:
                inner = f"{base}.{alias.name}"
                if inner != "ppo.__version__":  # a constant, which imports nothing
                    found.add(inner if inner in MODULES else base)
    return found & MODULES.keys()


GRAPH = {
    name: imports_of(path.read_text(), module_name(path.with_name("__init__.py")))
    for name, path in MODULES.items()
}


def layer(module):
    return module.partition(".")[2].partition(".")[0] or "__init__"


def pointing_up(module, imported):
    own = layer(module)
    return {
        other for other in imported if layer(other) != own and LEVELS[layer(other)] <= LEVELS[own]
    }


def test_the_architecture_page_lists_exactly_what_exists():
    assert set(LEVELS) == {layer(module) for module in MODULES}


def test_every_import_points_down():
    wrong = {module: pointing_up(module, imported) for module, imported in GRAPH.items()}
    assert {module: others for module, others in wrong.items() if others} == {}


@pytest.mark.parametrize(
    "source",
    [
        "if TYPE_CHECKING:\n    from ppo.trainer import PPO",
        "def late():\n    import ppo.trainer",
        "from ppo import trainer",
        "from ppo import PPO",
        "from ..trainer import PPO",
    ],
)
def test_an_import_that_points_up_is_seen_in_every_form(source):
    assert len(pointing_up("ppo.policy.new", imports_of(source, "ppo.policy"))) == 1


def test_no_modules_import_one_another_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_no_folder_is_crowded():
    sizes = Counter(path.parent.name for path in FILES if path.name != "__init__.py")
    assert {folder: size for folder, size in sizes.items() if size > 16} == {}
