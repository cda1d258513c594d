"""What a hook logs reaches the run's files."""

import io
import math
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.util.tensor_util import make_ndarray

from ppo import PPOError, PPOWarning
from ppo.records.logbook import Logbook
from ppo.records.run_folder import RunFolder
from ppo.records.run_log import RunLog
from tests.harness import events, needs, results, tiny_config

ORANGE = [255, 102, 0]


@pytest.fixture
def run():
    config = tiny_config("run.dir=run")
    folder = RunFolder.create(config)
    run = SimpleNamespace(step=7, logbook=Logbook(folder, config, None))
    run.log = RunLog(lambda: run.step)
    yield run
    run.logbook.close()
    folder.release()


@pytest.fixture
def log(run):
    run.log.open(run.logbook)
    return run.log


def pixels_of(tag):
    (event,) = events("run").Images(tag)
    return np.array(Image.open(io.BytesIO(event.encoded_image_string)))


def tensor_of(tag):
    (event,) = events("run").Tensors(tag)
    return make_ndarray(event.tensor_proto)


def test_scalars_join_the_iteration_or_else_go_to_tensorboard_at_their_own_step(run):
    run.log.scalar("x", 1)
    run.step = 10
    run.log.open(run.logbook)
    run.log.begin_row()
    run.log.scalar("y", 0)
    run.log.scalar("y", torch.tensor([2.0], requires_grad=True))
    assert run.log.take_row() == {"y": 2}
    run.log.scalar("x", np.float32(3))
    assert [(event.step, event.value) for event in events("run").Scalars("x")] == [(7, 1), (10, 3)]
    assert (events("run").Tags()["scalars"], results("run")) == (["x"], [])


def test_what_is_queued_is_written_as_it_was(run):
    data = torch.zeros(2, 2, dtype=torch.uint8)
    run.log.picture("picture", data)
    run.log.histogram("histogram", data)
    data += 9
    run.log.open(run.logbook)
    assert pixels_of("picture").max() == tensor_of("histogram")[:, 1].max() == 0


@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (Image.new("RGB", (5, 3), tuple(ORANGE)), ORANGE),
        (Image.new("RGB", (5, 3), tuple(ORANGE)).quantize(), ORANGE),
        (Image.new("F", (5, 3), 0.4), [102] * 3),
        (np.full((3, 5, 3), ORANGE), ORANGE),  # both readings fit, and channels come last
        (np.full((3, 5, 4), [*ORANGE, 9], np.uint8), [*ORANGE, 9]),
        (np.ones((3, 5), bool), [255] * 3),
        (np.full((3, 5, 1), 0.2), [51] * 3),
        (torch.tensor([1, 0.4, 0], requires_grad=True)[:, None, None].expand(3, 3, 5), ORANGE),
        (torch.ones(1, 3, 5, dtype=torch.bfloat16), [255] * 3),
    ],
)
def test_a_picture_of_any_form_keeps_its_size_and_colour(image, pixel, log):
    log.picture("view", image)
    assert pixels_of("view").tolist() == [[pixel] * 5] * 3


@needs("matplotlib")
def test_a_figure_is_drawn_and_closed(log):
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=(2, 1), dpi=20, facecolor="#ff6600")
    log.figure("plot", figure)
    assert pixels_of("plot")[..., :3].tolist() == [[ORANGE] * 40] * 20
    assert not pyplot.fignum_exists(figure.number)


def test_a_histogram_counts_the_finite_values_and_warns_once_of_the_others(log):
    log.histogram("spread", [])
    with pytest.warns(PPOWarning, match="'spread' leaves out 2 of its 6 values"):
        log.histogram("spread", torch.tensor([[0, 0, 0], [30, math.nan, math.inf]]))
    log.histogram("spread", [math.nan])
    buckets = tensor_of("spread")  # [bucket, (from, to, count)]
    assert buckets[buckets[:, 2] > 0].tolist() == [[0, 1, 3], [29, 30, 1]]


def test_text_is_a_block_of_code_to_markdown(log):
    log.text("note", "# <b>one</b>\n*two* \x1b[2J")
    assert tensor_of("note").item() == b"    # <b>one</b>\n    *two* \\x1b[2J"


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [
        ("scalar", [1, 2], "one number, but got 2"),
        ("scalar", "1", "real numbers"),
        ("scalar", None, "real numbers"),
        ("histogram", [[1], [2, 3]], "of one shape"),
        ("picture", np.full((4, 4), 255.0), "between 0 and 1, but these go from 255"),
        ("picture", np.full((4, 4), -1), "between 0 and 255"),
        ("picture", np.full((4, 4), math.nan), "from nan"),
        ("picture", np.zeros((2, 3, 8, 8)), r"shape is \[2, 3, 8, 8\]"),
        ("picture", np.zeros((8, 8, 2)), "channels"),
        ("picture", np.zeros((0, 3)), "shape"),
        ("figure", np.zeros((4, 4)), "matplotlib Figure"),
        ("text", 5, "a str"),
    ],
)
def test_bad_input_is_refused_with_its_tag(method, given, message, log):
    with pytest.raises(PPOError, match=rf"run_log\.{method}\('mine'\): .*{message}"):
        getattr(log, method)("mine", given)


def test_a_tag_is_a_name_of_one_kind_of_entry_in_a_log_that_is_open(log):
    with pytest.raises(PPOError, match="the tag comes first"):
        log.scalar(0.5, "x")
    log.scalar("x", 1)
    with pytest.raises(PPOError, match="holds a scalar already"):
        log.histogram("x", [1, 2])
    log.close()
    with pytest.raises(PPOError, match=r"'x'.*the run has ended"):
        log.scalar("x", 2)


def test_another_rank_writes_nothing():
    log = RunLog(lambda: 0)
    log.open(Logbook(None, tiny_config(), None))
    log.scalar("a", 1)
    log.picture("b", np.zeros((2, 2)))
    log.histogram("c", [1])
    log.text("d", "text")
    assert list(Path().iterdir()) == []


def test_the_seconds_leave_out_a_pause(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    logbook, seconds = Logbook(None, tiny_config(), None), []
    for call in logbook.pause, logbook.pause, logbook.unpause, logbook.unpause, logbook.pause:
        now[0] += 10
        call()
        seconds.append(logbook.seconds)
    assert seconds == [10, 10, 10, 20, 30]
