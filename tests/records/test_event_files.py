"""A resume drops the run's own stale events, and nobody else's."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator
from torch.utils.tensorboard import SummaryWriter

from ppo import PPO
from ppo.records.sinks.sink import LogStart, Moment
from ppo.records.sinks.tensorboard import TensorBoardSink
from tests.crashes import crashed
from tests.harness import events, tiny_config


def log(folder, steps, saved=None, value=1.0):
    """Log `steps` as a run does, and return the entries of a checkpoint after the first."""
    Path(folder).mkdir(exist_ok=True)
    start = LogStart(Path(folder), tiny_config(), 0, steps[0], saved or {}, "id")
    with closing(TensorBoardSink(start)) as sink:
        states = []
        for step in steps:
            sink.scalars({"ours": value}, Moment(step, step, 0.0))
            states.append(sink.sync())
    return states[0]


def servers_reader(run):
    """The reader behind `tensorboard --load_fast=false`."""
    return plugin_event_accumulator.EventAccumulator(run).Reload()


def test_readers_that_have_seen_the_stale_steps_forget_them():
    saved = log("run", [0, 1, 2])
    readers = events("run"), servers_reader("run")
    log("run", [1], saved, value=2.0)
    for reader in readers[0].Reload(), events("run"):
        assert [(point.step, point.value) for point in reader.Scalars("ours")] == [(0, 1), (1, 2)]
    assert [point.step for point in readers[1].Reload().Tensors("ours")] == [0, 1]


@pytest.mark.parametrize("has_id", [True, False])
def test_copies_of_any_name_stay_while_the_runs_own_stale_file_goes(has_id):
    saved = log("run", [0, 1])
    (first,) = Path("run").iterdir()
    log("run", [1, 2], saved)  # a resume that dies before its first checkpoint
    (stale,) = set(Path("run").iterdir()) - {first}
    names = [f"{first.name}.bak", f"{first.stem} (1).ppo", f"{first.stem}.copy.ppo", "backup"]
    names += [f"events.out.tfevents.{stamp}.ppo" for stamp in ("old", 1, 9999999999)]
    copies = {Path("run", name): first.read_bytes() for name in names}
    if has_id:
        log("other", [5])
        copies[Path("run/events.out.tfevents.2.ppo")] = next(Path("other").iterdir()).read_bytes()
        copies[Path("run/events.out.tfevents.3.ppo")] = stale.read_bytes()
    else:
        del saved["event_files_id"]
    for path, content in copies.items():
        path.write_bytes(content)
    log("run", [1], saved, value=2.0)
    assert {path: path.read_bytes() for path in copies} == copies
    for path in copies:
        path.unlink()
    assert [(point.step, point.value) for point in events("run").Scalars("ours")] == [
        (0, 1),
        (1, 2),
    ]


class OwnWriter(PPO):
    """Logs by a count of its own, far above the run's steps, in a file that is read first."""

    def on_iteration_end(self, metrics):
        with SummaryWriter("elsewhere") as writer:
            writer.add_scalar("own", 1, 1000 * self.iteration)
        (file,) = Path("elsewhere").iterdir()
        count = len(list(self.run_dir.glob("*.host")))
        shutil.move(file, self.run_dir / f"events.out.tfevents.{count:010}.host")


def test_a_users_own_writer_keeps_its_points_in_a_first_run_and_after_a_resume():
    crashed(cls=OwnWriter)
    assert [point.step for point in events("run").Scalars("own")] == [1000, 2000, 3000]
    OwnWriter.resume("run").train()
    expected = [1000, 2000, 3000, 3000, 4000, 5000, 6000]
    assert [point.step for point in events("run").Scalars("own")] == expected
    assert [point.step for point in servers_reader("run").Tensors("own")] == expected
    assert [point.step for point in events("run").Scalars("loss/total")] == [*range(32, 193, 32)]
