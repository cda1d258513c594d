"""Each private name of torch is removed or broken, and a run must go on with one line."""

import ast
import contextlib
import importlib
import warnings

import pytest
import torch
from torch.utils import _python_dispatch

from ppo import PPO, PPOError, PPOWarning
from ppo.engines.table import ENGINES
from ppo.system import torch_compat
from tests.harness import ROOT, python, trained
from tests.replaying import AUTO, FAST, assert_same_run, build_with, replay_recordings


def gone(*arguments, **options):
    raise AttributeError("it has gone")


def with_one_line(cause, *overrides, **arguments):
    with pytest.warns(PPOWarning, match=cause) as caught:
        agent = trained(*overrides, **arguments)
    assert ["\n" in str(warning.message) for warning in caught] == [False]
    return agent


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    return trained("run.engine=eager", f"run.dir={tmp_path_factory.mktemp('eager') / 'run'}")


@pytest.mark.parametrize("name", ["_fused_adam_", "_fused_adamw_"])
@pytest.mark.parametrize("replacement", [None, lambda *arguments, **options: None])
def test_without_the_fused_kernel_adam_takes_the_same_steps(name, replacement, eager, monkeypatch):
    monkeypatch.delattr(torch, name)
    if replacement is not None:
        monkeypatch.setattr(torch, name, replacement, raising=False)
    agent = with_one_line("changed its fused Adam", "run.engine=eager")
    torch.testing.assert_close(agent.policy.state_dict(), eager.policy.state_dict())


class Deaf(contextlib.nullcontext):
    """A dispatch mode that is told of no operation."""


def hide_schemas(patch):
    # Operations keep theirs in an attribute, which a property of their class hides.
    operation = type(torch.ops.aten.add.Tensor)
    patch.setattr(operation, "_schema", property(gone, lambda *_: None), raising=False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda patch: patch.delattr(_python_dispatch, "TorchDispatchMode"),
        lambda patch: patch.setattr(_python_dispatch, "TorchDispatchMode", Deaf),
        hide_schemas,
    ],
)
def test_without_a_way_to_record_the_run_is_eager(damage, eager, monkeypatch):
    replay_recordings(monkeypatch)
    damage(monkeypatch)
    assert_same_run(with_one_line("Using the eager engine", AUTO), eager)
    with pytest.raises(PPOError, match=r"Or set run\.engine=eager"):
        trained(FAST)


def without_callable(patch):
    def compile_fx(graph, inputs, inner, *options):
        return inner()

    patch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    patch.setattr("torch._inductor.compile_fx.compile_fx_inner", object)


def without(name):
    return pytest.param(lambda patch: patch.delattr(name), id=name)


@pytest.mark.parametrize(
    "damage",
    [
        without("torch._inductor.compile_fx.compile_fx"),
        without("torch._inductor.compile_fx.compile_fx_inner"),
        without("torch._inductor.compile_fx.select_decomp_table"),
        without("torch._inductor.lowering.lowerings"),
        lambda patch: patch.setattr(torch._functorch, "config", None),
        lambda patch: patch.setitem(torch_compat._INDUCTOR_OPTIONS, "renamed_option", True),
        without_callable,
    ],
)
def test_without_inductor_the_run_is_eager(damage, eager, monkeypatch):
    with warnings.catch_warnings(action="ignore"):  # about torch's own internals
        importlib.import_module("torch._inductor.compile_fx")

    build_with(monkeypatch, ENGINES["compiled"].build)
    damage(monkeypatch)
    assert_same_run(with_one_line("Using the eager engine", AUTO), eager)


def hide_hooks(patch):
    patch.setattr(torch.Tensor, "_backward_hooks", property(lambda _: None), raising=False)


def hide_custom_functions(patch):
    patch.setattr("ppo.engines.outline.is_custom_backward", lambda node: False)


@pytest.mark.parametrize(
    "damage",
    [hide_hooks, without("torch.autograd.function.BackwardCFunction"), hide_custom_functions],
)
def test_without_a_view_of_the_backward_pass_every_check_is_a_full_one(damage, eager, monkeypatch):
    class Agent(PPO):
        pass

    replay_recordings(monkeypatch)
    damage(monkeypatch)
    agent = with_one_line("slower check", AUTO, cls=Agent)
    assert agent.engine.name == "compiled"
    assert_same_run(agent, eager)


def test_the_package_imports_without_the_private_names():
    result = python(
        "-c",
        "import torch, torch.utils._python_dispatch as dispatch\n"
        "del dispatch.TorchDispatchMode, torch._fused_adam_, torch._fused_adamw_\n"
        "del torch.autograd.function.BackwardCFunction\n"
        "from ppo import PPO",
    )
    assert result.returncode == 0, result.stderr


def private_names(tree):
    """Yield the private names that a module imports from torch, or reads from torch's objects."""
    samples = (
        torch,
        torch.Tensor,
        torch.UntypedStorage,
        torch.nn.Module(),
        torch.ops.aten.add.Tensor,
    )
    torchs = {name for sample in samples for name in dir(sample)} | {"_opt_called", "_cdata"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [
                f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names
            ]
            yield from (path for path in paths if path.startswith("torch") and "._" in path)
        elif isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[1:2] != "_":
            holder = ast.unparse(node.value)
            if holder.startswith("torch.") or (node.attr in torchs and holder != "self"):
                yield node.attr


def test_no_other_file_uses_torchs_private_names():
    found = {
        str(path.relative_to(ROOT)): names
        for path in (ROOT / "ppo").rglob("*.py")
        if (names := set(private_names(ast.parse(path.read_text()))))
    }
    ours = found.pop("ppo/system/torch_compat.py")
    assert {"_schema", "_fused_adam_", "torch._inductor.lowering"} <= ours
    assert found == {}
