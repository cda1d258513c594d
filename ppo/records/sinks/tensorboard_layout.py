"""Which charts TensorBoard's Custom Scalars page shows, and which scores its HParams table."""

from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2, metadata
from tensorboard.util.tensor_util import make_tensor_proto

# TensorBoard sorts by name, capitals first. So under these second names, the scores top its first
# page and are the HParams table's first columns. Declaring the table's columns instead would lose
# its own ordering of the config's keys, which puts those that differ first.
SCORES = {f"{kind}/return": f"Return/{kind}" for kind in ("eval", "test", "train")}

# Each chart's tags are a regular expression.
_CHARTS = {
    "Is it learning?": {
        "Return": "(train|eval)/return",
        "Episode length": "(train|eval)/length",
        "Success, wins and normalised score": "(train|eval)/(success|win_rate|normalized_score)",
    },
    "Are the updates healthy?": {
        "KL": "update/approx_kl",
        "Clip fraction": "update/clip_fraction",
        "Explained variance": "update/explained_variance",
        "Entropy": "policy/entropy",
        "Losses": "loss/.*",
        "Learning rate": "schedule/.*learning_rate",
    },
    "Is it fast?": {
        "Steps per second": "speed/steps_per_second",
        "Seconds per iteration": "speed/.*_seconds",
    },
}


def layout_summary() -> Any:
    layout = layout_pb2.Layout()
    for title, charts in _CHARTS.items():
        category = layout.category.add(title=title)
        for name, tags in charts.items():
            category.chart.add(title=name).multiline.tag.append(f"^{tags}$")
    value = Summary.Value(
        tag=metadata.CONFIG_SUMMARY_TAG,
        metadata=metadata.create_summary_metadata(),
        tensor=make_tensor_proto(layout.SerializeToString()),
    )
    return Summary(value=[value])
