import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

from ppo import Evaluation, load_config, load_policy
from ppo.__main__ import main
from ppo.sharing.model_card import Card, card_text
from tests.harness import ROOT, needs, read_json, trained
from tests.toy_envs import Counter


class Licensed(Counter):
    def __init__(self, api_key):
        super().__init__()


@needs("pygame")
@needs("onnxruntime")
def test_the_folder_holds_the_policy_its_score_and_a_video(capsys):
    run = trained("eval.video_steps=3").run_dir
    assert main(["share", str(run), "-o", "hub/model", "--license", "MIT"]) == 0
    folder, final = Path("hub/model"), read_json(run)["final"]
    names = {"README.md", "config.yaml", "policy.onnx", "policy.pt", "replay.gif", "results.json"}
    assert {file.name for file in Path("hub").rglob("*")} == names | {"model"}
    assert read_json(folder, "results.json") == final
    assert Image.open(folder / "replay.gif").size == (480, 320)
    metadata = YAML(typ="safe").load((folder / "README.md").read_text().split("---\n")[1])
    (metric,) = metadata["model-index"][0]["results"][0]["metrics"]
    assert float(metric["value"].split()[0]) == final["mean_return"]
    assert (metadata["license"], metadata["tags"][0]) == ("mit", "CartPole-v1")
    capsys.readouterr()
    assert main(["evaluate", "hub/model/policy.pt", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == final
    assert main(["share", str(run), "-o", "hub/model"]) == 2


@pytest.mark.filterwarnings("always::ppo.errors.PPOWarning")
def test_no_path_and_no_secret_is_shared_and_an_env_need_not_draw(capsys):
    np.savez("demos.npz", observations=[0, 1], actions=[0, 1])
    run = trained(
        f"env.id={__name__}:Licensed env.kwargs.api_key=hunter2",
        "pretrain.data=demos.npz pretrain.epochs=1",
    ).run_dir
    assert main(["share", str(run), "-o", "model", "--format", "pt2"]) == 0
    assert "There is no video" in capsys.readouterr().err
    for name in "README.md", "config.yaml", "policy.pt", "policy.pt2":
        content = Path("model", name).read_bytes()
        assert bytes(Path.cwd()) not in content
        assert bytes(ROOT) not in content
        assert b"hunter2" not in content
    assert "replay.gif" not in Path("model/README.md").read_text()
    assert load_policy("model").act([1]) == load_policy(run).act([1])
    assert main(["train", "--resume", "model"]) == 2


def test_a_failure_leaves_nothing_behind():
    run = trained("run.dir=run").run_dir
    assert main(["share", str(run), "-o", "model", "--format=pt2", "env.id=Pendulum-v1"]) == 2
    assert list(Path().iterdir()) == [Path("run")]


def test_the_users_words_stay_text_in_the_card():
    config = load_config({"env": {"id": "a`<img>`\n# b", "kwargs": {"note": "```\n<script>"}}})
    result = Evaluation(returns=[1.0], lengths=[1])
    text = card_text(Card(config, result, 1, "last", "policy.onnx", [], False, None))
    markdown = pytest.importorskip("markdown_it").MarkdownIt()
    page = markdown.render(text.split("---\n", 2)[2])
    assert "<h1>PPO on <code>a`&lt;img&gt;` # b</code></h1>" in page
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
