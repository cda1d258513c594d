"""The opset and the float32 form of an ONNX file."""

import copy
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ppo import ConfigError, PPOError
from ppo.__main__ import main
from ppo.exporting.opsets import with_opset
from tests.harness import make_agent, trained
from tests.mixed_envs import Sampler

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def test_a_file_for_an_older_runtime_has_no_float64():
    doubles = spaces.Box(-3, 5, (2,), np.float64)
    agent = trained(
        "env.markov_length=2 env.markov_padding=mean network.memory=gru network.memory_size=4",
        env=lambda: Sampler(doubles, doubles),
    )
    assert main(["export", str(agent.run_dir), "-o", "p.onnx", "--opset", "15", "--float32"]) == 0
    model = onnx.shape_inference.infer_shapes(onnx.load("p.onnx"))
    assert ([each.version for each in model.opset_import], model.ir_version) == ([15], 8)
    values = [*model.graph.input, *model.graph.value_info, *model.graph.output]
    assert onnx.TensorProto.DOUBLE not in {value.type.tensor_type.elem_type for value in values}
    inputs = {
        "observation": np.float32([[1, 2]]),
        "started": np.array([True]),
        "frames": np.zeros((1, 2, 2), np.float32),
        "memory": np.zeros((1, 4), np.float32),
    }
    action, *_ = onnxruntime.InferenceSession("p.onnx").run(None, inputs)
    assert action[0] == pytest.approx(agent.policy.act([1, 2]), abs=1e-5)


def test_an_operator_that_an_opset_lacks_is_named():
    norm = onnx.helper.make_node("LayerNormalization", ["x", "x"], ["y"])
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [2]) for n in "xy")
    graph = onnx.helper.make_graph([norm], "graph", [x], [y])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])
    assert with_opset(copy.deepcopy(model), 17).opset_import[0].version == 17
    with pytest.raises(PPOError, match=r"in opset 16: .*LayerNormalization"):
        with_opset(model, 16)


def test_observations_that_float32_cannot_hold_are_noticed():
    far = spaces.Box(1e9, 1e9 + 1, (2,), np.float64)
    agent = trained(env=lambda: Sampler(far, spaces.Box(-1, 1, (1,))))
    with pytest.raises(PPOError, match="float32 may be too coarse"):
        agent.export("p.pt2", float32=True)
    assert not Path("p.pt2").exists()


@pytest.mark.parametrize(
    ("name", "opset", "message"),
    [("p.pt2", 18, "is for ONNX"), ("p.onnx", 9, "15 or more"), ("p.onnx", 999, "opsets up to")],
)
def test_an_opset_that_cannot_be_had_is_refused(name, opset, message):
    with pytest.raises(ConfigError, match=message):
        make_agent().export(name, opset=opset)
