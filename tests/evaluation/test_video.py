import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout

from ppo import ConfigError
from ppo.__main__ import main
from tests.harness import events, needs, same_weights, trained
from tests.toy_envs import Counter

SHOWN = []


class Drawn(Counter):
    """Its picture gets brighter by 40 with each step."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(length=5)
        self.render_mode = render_mode

    def observe(self):
        SHOWN.extend([self.t] * (self.render_mode == "human"))
        return super().observe()

    def render(self):
        return np.full((30, 1000, 3), 40 * self.t, np.uint8)


def brightness(gif):
    return [round(np.mean(frame.convert("L")) / 40) for frame in ImageSequence.Iterator(gif)]


def test_a_video_holds_the_episode_at_its_own_pace_and_json_stays_clean(capfd):
    run = trained(env=Drawn).run_dir
    assert main(["evaluate", str(run), "--video", "a.gif", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["mean_return"] == 5
    gif = Image.open("a.gif")
    assert (gif.width, gif.info["duration"], brightness(gif)) == (640, 100, [0, 1, 2, 3, 4])
    assert main(["evaluate", str(run), "--video", "a.gif", "eval.video_steps=2"]) == 0
    assert brightness(Image.open("a.gif")) == [0, 1]


@needs("pygame")
def test_cartpole_is_filmed_without_a_screen(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert main(["evaluate", str(trained().run_dir), "--video", "a.gif"]) == 0
    gif = Image.open("a.gif")
    assert (gif.size, gif.n_frames > 5) == ((600, 400), True)


def test_render_plays_one_episode_at_a_time_in_the_envs_window(monkeypatch, capsys):
    run = str(trained(env=Drawn).run_dir)
    monkeypatch.setenv("DISPLAY", ":0")  # Drawn opens nothing
    SHOWN.clear()
    assert main(["evaluate", run, "--render"]) == 0
    assert [t for t in SHOWN if t] == [1, 2, 3, 4, 5] * 2
    monkeypatch.delenv("DISPLAY")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    assert main(["evaluate", run, "--render"]) == 2
    assert "Use --video" in capsys.readouterr().err


def test_clips_go_to_tensorboard_and_change_nothing():
    agent = trained("eval.video=true eval.every=64", env=Drawn)
    clips = events(agent.run_dir).Images("eval/video")
    assert [clip.step for clip in clips] == [0, 64, 128]
    assert brightness(Image.open(io.BytesIO(clips[-1].encoded_image_string))) == [0, 1, 2, 3, 4]
    assert same_weights(agent.policy.state_dict(), trained(env=Drawn).policy.state_dict())


def test_an_env_that_cannot_be_drawn_is_refused_before_training(capsys):
    with pytest.raises(ConfigError, match="the env gives no picture"):
        trained("eval.video=true", env=Counter)
    assert not Path("runs").exists()
    assert main(["evaluate", str(trained().run_dir), "--video", "a.mp4"]) == 2
    assert "should end in .gif" in capsys.readouterr().err


def test_every_chart_of_the_layout_has_a_curve():
    board = events(trained("eval.every=64 env.score_range=[0,500]").run_dir)
    layout = Layout.FromString(
        board.Tensors("custom_scalars__config__")[0].tensor_proto.string_val[0]
    )
    patterns = [chart.multiline.tag[0] for category in layout.category for chart in category.chart]
    assert len(patterns) > 8
    assert [
        p for p in patterns if not any(re.match(p, tag) for tag in board.Tags()["scalars"])
    ] == []
